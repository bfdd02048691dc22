"""The histories of named conversations."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from common.files import write_private
from edge.api.conversation import Conversation

log = logging.getLogger(__name__)
MAX_CONVERSATIONS, MAX_BYTES = 256, 32 << 20
MAX_PICTURE_BYTES = 32 << 20  # beside that
FORGOTTEN = "[A picture stood here, which is no longer kept.]"


class _Saved(BaseModel):
    format_version: Literal[1, 2] = 1  # 2 has pictures
    conversations: dict[str, Conversation]


class Conversations:
    """Forgets the least recently used."""

    def __init__(self, limit: int = MAX_CONVERSATIONS, max_bytes: int = MAX_BYTES) -> None:
        self._limit = limit
        self._max_bytes = max_bytes
        self._by_name: dict[str, Conversation] = {}
        self._has_changed = False

    def get(self, name: str | None) -> Conversation:
        return self._by_name.get(name or "", Conversation())

    def put(self, name: str, conversation: Conversation) -> None:
        self._has_changed = True
        self._by_name.pop(name, None)
        self._by_name[name] = conversation
        while len(self._by_name) > self._limit or sum(each.nbytes for each in self._by_name.values()) > self._max_bytes:
            del self._by_name[next(iter(self._by_name))]
        self._forget_oldest_pictures()

    def _forget_oldest_pictures(self) -> None:
        """A note takes their place, so that large pictures cost no conversation its words."""
        excess = sum(each.picture_bytes for each in self._by_name.values()) - MAX_PICTURE_BYTES
        for name, conversation in self._by_name.items():
            if excess > 0 and conversation.picture_bytes:
                messages = []
                for message in conversation.messages:
                    messages.append(message.with_notes_for_pictures(FORGOTTEN) if excess > 0 else message)
                    excess -= sum(len(picture.data) for picture in message.images)
                self._by_name[name] = replace(conversation, messages=tuple(messages))

    def forget(self, name: str) -> bool:
        """Returns whether there was such a conversation."""
        was_known = self._by_name.pop(name, None) is not None
        self._has_changed |= was_known
        return was_known

    def save(self, path: Path) -> bool:
        """Returns whether there was anything to write."""
        if not self._has_changed:
            return False
        try:
            self.write(path)
        except OSError as error:
            log.warning("cannot save the conversations in %s: %s", path, error.strerror)
        return True

    def write(self, path: Path) -> None:
        """Raises OSError if the file stays as it was."""
        write_private(path, self._pieces())
        self._has_changed = False

    def _pieces(self) -> Iterator[bytes]:
        """A `_Saved`, one conversation at a time, since all together may be large."""
        has_pictures = any(each.picture_bytes for each in self._by_name.values())
        yield b'{"format_version":%d,"conversations":{' % (2 if has_pictures else 1)
        for index, (name, conversation) in enumerate(self._by_name.items()):
            yield b"," * bool(index) + to_json(name) + b":" + to_json(conversation, by_alias=False)
        yield b"}}"

    def load(self, path: Path) -> None:
        try:
            self._by_name = _Saved.model_validate_json(path.read_bytes()).conversations
        except FileNotFoundError:
            pass
        except ValidationError:
            kept = path.rename(path.with_suffix(".unreadable"))
            log.warning("the saved conversations are damaged, or from a later version; they are now %s", kept)
