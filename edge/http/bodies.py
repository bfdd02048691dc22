"""Reads request bodies. Pictures make them large, so all that are held at once share one limit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiohttp import web

from edge.api.errors import RequestError
from edge.api.parsing import MAX_PAYLOAD_BYTES, MAX_PICTURE_PAYLOAD_BYTES
from edge.api.pictures import CANNOT_SEE

MOST_HELD_BYTES = 3 * MAX_PICTURE_PAYLOAD_BYTES // 2


class Bodies:
    def __init__(self, sees: Callable[[], bool]) -> None:
        self.sees = sees
        self._held: dict[int, int] = {}  # the bytes of each large one, by the request's identity

    @contextmanager
    def during(self, http: web.Request) -> Iterator[None]:
        try:
            yield
        finally:
            self._held.pop(id(http), None)

    async def read(self, http: web.Request) -> bytes:
        self._admit(http, http.content_length or 0)
        chunks, size = [], 0
        async for chunk in http.content.iter_any():
            chunks.append(chunk)
            self._admit(http, size := size + len(chunk))
        return b"".join(chunks)

    def _admit(self, http: web.Request, size: int) -> None:
        if size <= max(MAX_PAYLOAD_BYTES, self._held.get(id(http), 0)):
            return
        if not self.sees():
            raise RequestError("too_large", f"the body is over {MAX_PAYLOAD_BYTES} bytes, and {CANNOT_SEE}")
        if size > MAX_PICTURE_PAYLOAD_BYTES:
            raise RequestError("too_large", f"the body is over {MAX_PICTURE_PAYLOAD_BYTES} bytes; send fewer pictures")
        self._held[id(http)] = size
        if sum(self._held.values()) > MOST_HELD_BYTES:
            raise RequestError("busy", "too many pictures are waiting; ask again later")


BODIES = web.AppKey("bodies", Bodies)
