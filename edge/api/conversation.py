"""The messages and tools of a request, with those of its earlier turns."""

import functools
from dataclasses import dataclass
from itertools import takewhile

from pydantic_core import to_json

from edge.api.messages import Message, Tool
from edge.api.request import Request


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    is_rolled: bool = False  # it has lost its first turns

    @functools.cached_property
    def nbytes(self) -> int:
        """As JSON, without the pictures."""
        return len(to_json((self.messages, self.tools), exclude={0: {"__all__": {"images"}}}))

    @functools.cached_property
    def picture_bytes(self) -> int:
        return sum(len(picture.data) for message in self.messages for picture in message.images)

    def without_turns(self) -> "Conversation":
        return Conversation(tuple(message for message in self.messages if message.role == "system"), self.tools)

    def continued(self, request: Request, default_system: str = "") -> "Conversation":
        """With the request's messages added. Its opening system text and tools, if any, replace the earlier ones.

        A later system message stays in its place, so that all before it is reused.
        """
        question = Message(role="user", content=request.prompt or "", images=request.images)
        texts, new_turns = _split(request.messages or (question,))
        old_texts, old_turns = _split(self.messages)
        if request.system is not None:
            texts.insert(0, request.system)
        if not (texts or self.messages):
            texts = [default_system]
        text = "\n\n".join(filter(None, texts or old_texts))
        system = [Message(role="system", content=text)] if text else []
        tools = self.tools if request.tools is None else request.tools
        return Conversation((*system, *old_turns, *new_turns), tools, self.is_rolled)


def _split(messages: tuple[Message, ...]) -> tuple[list[str], tuple[Message, ...]]:
    """The opening system texts, and the rest."""
    texts = [message.content for message in takewhile(lambda message: message.role == "system", messages)]
    return texts, messages[len(texts) :]
