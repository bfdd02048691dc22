"""The histories of named conversations."""

from dataclasses import dataclass

from edge.engine.request import Request
from edge.text.messages import Message, Tool

MAX_CONVERSATIONS = 256


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...] = ()  # any system message comes first
    tools: tuple[Tool, ...] = ()
    is_rolled: bool = False  # it has lost its first turns

    def continued(self, request: Request) -> "Conversation":
        """With the request's messages added. Its system text and tools, if it has any, replace the earlier ones."""
        new = request.messages or (Message(role="user", content=request.prompt or ""),)
        texts = [message.content for message in new if message.role == "system"]
        if request.system is not None:
            texts.insert(0, request.system)
        text = "\n\n".join(filter(None, texts or [old.content for old in self.messages if old.role == "system"]))
        system = [Message(role="system", content=text)] if text else []
        turns = [message for message in (*self.messages, *new) if message.role != "system"]
        return Conversation((*system, *turns), self.tools if request.tools is None else request.tools, self.is_rolled)


class Conversations:
    """Forgets the least recently used."""

    def __init__(self, limit: int = MAX_CONVERSATIONS) -> None:
        self._limit = limit
        self._by_name: dict[str, Conversation] = {}

    def get(self, name: str | None) -> Conversation:
        return self._by_name.get(name or "", Conversation())

    def put(self, name: str, conversation: Conversation) -> None:
        self._by_name.pop(name, None)
        self._by_name[name] = conversation
        if len(self._by_name) > self._limit:
            del self._by_name[next(iter(self._by_name))]
