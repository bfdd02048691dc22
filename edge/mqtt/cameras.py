"""Keeps the latest picture of each camera that the settings name."""

from collections.abc import Mapping
from typing import Any

from common.errors import nearest
from edge.api.errors import RequestError
from edge.api.pictures import Picture

BINARY_STARTS = (b"\xff\xd8", b"\x89PNG", b"RIFF")


class Cameras:
    def __init__(self, topic_of_name: Mapping[str, str]) -> None:
        self._topic_of_name = topic_of_name
        self.topics = list(dict.fromkeys(topic_of_name.values()))
        self._latest: dict[str, bytes] = {}  # by topic

    def hear(self, topic: str, payload: bytes) -> None:
        """A retained picture counts, as Frigate's snapshots are. An empty message clears it."""
        self._latest[topic] = payload

    def resolved(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A request's fields, with its `camera`, or each of several, added to its `images`."""
        names, images = (fields.get(key) or [] for key in ("camera", "images"))
        fields = {key: value for key, value in fields.items() if key != "camera"}
        if not names:
            return fields
        pictures = [self._picture(str(name)) for name in (names if isinstance(names, list) else [names])]
        return fields | {"images": [*(images if isinstance(images, list) else [images]), *pictures]}

    def _picture(self, name: str) -> Picture | str:
        """Some cameras publish base64."""
        if name not in self._topic_of_name:
            known = nearest(name, self._topic_of_name)
            raise RequestError("invalid_request", f"there is no camera {name!r:.80}{known}; name it in `cameras`")
        if not (payload := self._latest.get(self._topic_of_name[name])):
            raise RequestError("invalid_request", f"the camera {name!r} has published no picture yet; ask again later")
        return Picture(data=payload) if payload.startswith(BINARY_STARTS) else payload.decode("latin-1")
