"""The bounded queue between the interfaces and the engine. Every job in it gets exactly one result."""

import math
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Protocol

from edge.api.answer import Answer, Channel, Timing, Usage
from edge.api.errors import RequestError
from edge.api.request import Request

REMEMBERED_IDS = 256
NEVER_STARTED = Answer("", "", (), "cancelled", False, Usage(0, 0, 0), Timing(0, 0, None, None))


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
    _result: threading.Lock = field(default_factory=threading.Lock)  # whoever takes it first gives the result

    def finish(self, answer: Answer) -> None:
        if self._result.acquire(blocking=False):
            self.responder.finish(answer)

    def fail(self, error: RequestError) -> None:
        if self._result.acquire(blocking=False):
            self.is_cancelled = True
            self.responder.fail(error)


class JobQueue:
    """Responders are called outside the lock, since they take their interface's own."""

    def __init__(self, size: int) -> None:
        self.running: Job | None = None
        self.is_closed = False
        self._size = size
        self._next_sign_due = math.inf
        self._waiting: deque[Job] = deque()
        self._known_ids: deque[str] = deque(maxlen=REMEMBERED_IDS)
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def is_stalled(self) -> bool:
        return time.monotonic() > self._next_sign_due

    def note_progress(self, patience: float) -> None:
        """The worker is stalled unless it says so again within that many seconds."""
        self._next_sign_due = time.monotonic() + patience

    def submit(self, job: Job) -> None:
        self.drop_expired()
        with self._changed:
            self._known_ids.append(job.id)
            if self.is_closed:
                raise shutting_down()
            if self.is_stalled:
                raise stalled()
            if len(self._waiting) >= self._size + (self.running is None):
                raise RequestError("busy", f"the queue of {self._size} is full; ask again later")
            self._waiting.append(job)
            self._changed.notify()

    def take(self, timeout: float) -> Job | None:
        """Ends the running job and waits for the next, or for `wake`."""
        self.running = None
        self.drop_expired()
        with self._changed:
            if not (self._waiting or self.is_closed):
                self._changed.wait(timeout)
            self.running = self._waiting.popleft() if self._waiting else None
            return self.running

    def withdraw(self, job: Job) -> None:
        """For an client who has gone, and so needs no result."""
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
            job.finish(NEVER_STARTED)

    def wake(self) -> None:
        with self._changed:
            self._changed.notify()

    def close(self) -> None:
        self.is_closed = True
        self.wake()

    def fail_all(self, error: RequestError) -> None:
        with self._changed:
            jobs = [*filter(None, [self.running]), *self._waiting]
            self._waiting.clear()
        for job in jobs:
            job.fail(error)

    def drop_expired(self) -> None:
        with self._changed:
            expired = [job for job in self._waiting if job.deadline < time.monotonic()]
            for job in expired:
                self._waiting.remove(job)
        for job in expired:
            job.fail(RequestError("expired", "the request expired while it waited; ask again"))


def stalled() -> RequestError:
    return RequestError("stalled", "the model has stopped advancing; ask again when the daemon has restarted")


def shutting_down() -> RequestError:
    return RequestError("shutting_down", "the daemon is stopping; ask again when it is online")
