"""Records how Home Assistant describes the house, as a request for `edgellm eval --from-request` and for `warm`."""

import logging
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from common.files import write_private
from edge.api.conversation import Conversation
from edge.api.messages import Message, Tool

log = logging.getLogger(__name__)
HOUSE_FILE = "house.json"
GREETING = Message(role="user", content="Hello")


class _Recorded(BaseModel):
    format_version: Literal[1] = 1
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...]


class HouseRecorder:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / HOUSE_FILE
        self._written: Conversation | None = None

    def save(self, house: Conversation | None) -> bool:
        """Returns whether there was anything new to write."""
        if house is None or house == self._written:
            return False
        recorded = _Recorded(messages=(*house.messages, GREETING), tools=house.tools)
        try:
            write_private(self._path, [recorded.model_dump_json(exclude_none=True, indent=1).encode()])
            self._written = house
        except OSError as error:
            log.warning("cannot record the house in %s: %s", self._path, error.strerror)
        return True
