"""A request in the daemon, with the way back to its client. Every job gets exactly one result."""

import threading
import time
from dataclasses import dataclass, field
from typing import Protocol, get_args

from edge.api.answer import Answer, Channel
from edge.api.errors import RequestError
from edge.api.request import Priority, Request


class Responder(Protocol):
    def stream(self, channel: Channel, text: str) -> None: ...

    def finish(self, answer: Answer) -> None: ...

    def fail(self, error: RequestError) -> None: ...


@dataclass(eq=False)
class Job:
    id: str
    request: Request
    responder: Responder
    deadline: float  # for its start, on the monotonic clock
    is_cancelled: bool = False
    is_started: bool = False
    arrived_at: float = field(default_factory=time.monotonic)
    started_at: float | None = None
    run_seconds: float = 0.0
    waiting_since: float = field(default_factory=time.monotonic)  # its arrival, or its last step
    _result: threading.Lock = field(default_factory=threading.Lock)  # whoever takes it first gives the result

    @property
    def rank(self) -> int:
        """The most urgent is 0."""
        return get_args(Priority).index(self.request.priority)

    @property
    def waited_s(self) -> float:
        """For its start."""
        return (self.started_at or time.monotonic()) - self.arrived_at

    def respond(self, result: Answer | RequestError) -> bool:
        """False if it already has its result."""
        if not self._result.acquire(blocking=False):
            return False
        if isinstance(result, Answer):
            self.responder.finish(result)
        else:
            self.is_cancelled = True
            self.responder.fail(result)
        return True
