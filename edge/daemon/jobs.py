"""The bounded queue between the interfaces and the engine. Every job in it gets exactly one result."""

import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Protocol

from edge.engine.request import Answer, Request, Timing, Usage
from edge.errors import RequestError
from edge.text.answer import Channel
from power.monitor import Energy

REMEMBERED_IDS = 256
SIGNAL_SECONDS = 1.0  # a signal handler's notification can slip in just before the wait
NEVER_STARTED = Answer("", "", (), "cancelled", False, Usage(0, 0, 0), Timing(0, 0, None, None))


class Responder(Protocol):
    def stream(self, channel: Channel, text: str) -> None: ...

    def finish(self, answer: Answer, energy: Energy | None) -> None: ...

    def fail(self, error: RequestError) -> None: ...


@dataclass(eq=False)
class Job:
    id: str
    request: Request
    responder: Responder
    deadline: float  # for its start, on the monotonic clock
    is_cancelled: bool = False


class JobQueue:
    """Responders are called outside the lock, since they take their interface's own."""

    def __init__(self, size: int) -> None:
        self.running: Job | None = None
        self.is_closed = False
        self._size = size
        self._waiting: deque[Job] = deque()
        self._known_ids: deque[str] = deque(maxlen=REMEMBERED_IDS)
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(self, job: Job) -> None:
        self._drop_expired()
        with self._changed:
            self._known_ids.append(job.id)
            if self.is_closed:
                raise shutting_down()
            if len(self._waiting) >= self._size + (self.running is None):
                raise RequestError("busy", f"the queue of {self._size} is full; ask again later")
            self._waiting.append(job)
            self._changed.notify()

    def take(self) -> Job | None:
        """Ends the running job and waits for the next. None once the queue is closed."""
        self.running = None
        self._drop_expired()
        with self._changed:
            while not (self._waiting or self.is_closed):
                self._changed.wait(SIGNAL_SECONDS)
            self.running = self._waiting.popleft() if self._waiting else None
            return self.running

    def withdraw(self, job: Job) -> None:
        """For an asker who has gone, and so needs no result."""
        with self._changed:
            job.is_cancelled = True
            if job in self._waiting:
                self._waiting.remove(job)

    def cancel(self, identity: str, is_exact: bool = False) -> None:
        """Unless exact, what is not an id cancels the running job. The id of a job that has ended cancels nothing."""
        with self._changed:
            removed = [job for job in self._waiting if job.id == identity]
            for job in removed:
                self._waiting.remove(job)
            running = self.running
            if running and (running.id == identity or not (is_exact or removed or identity in self._known_ids)):
                running.is_cancelled = True
        for job in removed:
            job.responder.finish(NEVER_STARTED, None)

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify()

    def _drop_expired(self) -> None:
        with self._changed:
            expired = [job for job in self._waiting if job.deadline < time.monotonic()]
            for job in expired:
                self._waiting.remove(job)
        for job in expired:
            job.responder.fail(RequestError("expired", "the request expired while it waited; ask again"))


def shutting_down() -> RequestError:
    return RequestError("shutting_down", "the daemon is stopping; ask again when it is online")
