"""Short tasks that need the engine, and so are done on the scheduler's thread, between two steps."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from edge.api.request import Request


@dataclass(frozen=True)
class TokenCount:
    request: Request
    result: Future[int] = field(default_factory=Future)


@dataclass(frozen=True)
class ConversationEnd:
    name: str
    result: Future[bool] = field(default_factory=Future)  # whether there was one


EngineCall = TokenCount | ConversationEnd
