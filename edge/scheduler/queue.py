"""The bounded queue between the front ends and the scheduler."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable

from edge.api.answer import Answer, Timing, Usage
from edge.api.errors import RequestError
from edge.scheduler.engine_calls import ConversationEnd, EngineCall
from edge.scheduler.job import Job
from edge.scheduler.recent import RecentRequests
from edge.scheduler.summary import summarise

log = logging.getLogger(__name__)
MAX_ENGINE_CALLS = 256
REMEMBERED_IDS = 256
NEVER_STARTED = Answer("", "", (), "cancelled", False, Usage(0, 0, 0), Timing(0, 0, None, None))


class JobQueue:
    """Holds every job until its result. Responders are called outside the lock, since they take their own."""

    def __init__(self, size: int, on_answer: Callable[[Answer], None] = lambda answer: None) -> None:
        self.recent = RecentRequests()
        self.running: Job | None = None
        self.is_closed = False
        self._size = size
        self._on_answer = on_answer
        self._progress_at, self._progress_due = time.monotonic(), math.inf
        self._jobs: list[Job] = []  # by arrival
        self._engine_calls: deque[EngineCall] = deque()
        self._known_ids: deque[str] = deque(maxlen=REMEMBERED_IDS)
        self._changed = threading.Condition()

    def __len__(self) -> int:
        """The jobs that wait or are suspended."""
        return sum(job is not self.running for job in self.jobs())

    @property
    def is_stalled(self) -> bool:
        return time.monotonic() > self._progress_due

    @property
    def seconds_without_progress(self) -> float:
        return time.monotonic() - self._progress_at

    def note_progress(self, patience: float) -> None:
        """The scheduler is stalled unless it says so again within that many seconds."""
        self._progress_at = time.monotonic()
        self._progress_due = self._progress_at + patience

    def submit(self, job: Job) -> None:
        """Less urgent jobs do not count against it, so that they cannot keep it out."""
        self.drop_expired()
        with self._changed:
            self._known_ids.append(job.id)
            self._check_open()
            if sum(other.rank <= job.rank for other in self._jobs) > self._size:
                raise RequestError("busy", f"the queue of {self._size} is full; ask again later")
            self._jobs.append(job)
            self._changed.notify()

    def submit_engine_call(self, engine_call: EngineCall) -> None:
        """A conversation's end cancels its earlier requests, and its later ones begin afresh."""
        with self._changed:
            self._check_open()
            if len(self._engine_calls) >= MAX_ENGINE_CALLS:
                raise RequestError("busy", f"{MAX_ENGINE_CALLS} token counts and endings are waiting; ask again later")
            ended = [job for job in self._jobs if _ends(engine_call, job)]
            for job in ended:
                job.is_cancelled = True
            removed = self._take(lambda job: job in ended and not job.is_started)
            self._engine_calls.append(engine_call)
            self._changed.notify()
        self._respond(removed, NEVER_STARTED)

    def take_engine_call(self) -> EngineCall | None:
        """The oldest whose client still waits."""
        with self._changed:
            while self._engine_calls:
                if (engine_call := self._engine_calls.popleft()).result.set_running_or_notify_cancel():
                    return engine_call
        return None

    def jobs(self) -> list[Job]:
        with self._changed:
            return list(self._jobs)

    def wait(self, timeout: float) -> None:
        """Until there is a job, or `wake` is called."""
        with self._changed:
            if not (self._jobs or self._engine_calls or self.is_closed):
                self._changed.wait(timeout)

    def mark_running(self, job: Job) -> bool:
        """False if it has just been cancelled, has expired, or must wait for its conversation's namesake to end."""
        self.drop_expired()
        with self._changed:
            if job.is_started or (job in self._jobs and not any(_ends(each, job) for each in self._engine_calls)):
                job.is_started, job.started_at, self.running = True, job.started_at or time.monotonic(), job
            return job.is_started

    def deliver(self, job: Job, result: Answer | RequestError) -> None:
        self._take(lambda each: each is job)
        if job is self.running:
            self.running = None
        self._respond([job], result)

    def note_refusal(self, error: RequestError, outcome: str | None = None) -> None:
        """Of a request that a front end has turned away. A job's failure is already known."""
        if not error.is_reported:
            self.recent.note_refusal(error, outcome)

    def withdraw(self, job: Job) -> None:
        """For a client that has gone, and so needs no result."""
        job.is_cancelled = True
        if self._take(lambda each: each is job and not each.is_started):
            log.info("request %r: its client left while it waited", job.id)
            self.recent.note(job, None)

    def has_seen(self, identity: str) -> bool:
        with self._changed:
            return identity in self._known_ids

    def cancel(self, jobs: list[Job]) -> None:
        """Those that have ended meanwhile are passed over."""
        with self._changed:
            for job in jobs:
                job.is_cancelled = True
            removed = self._take(lambda job: job in jobs and not job.is_started)
        self._respond(removed, NEVER_STARTED)

    def wake(self) -> None:
        with self._changed:
            self._changed.notify()

    def close(self) -> None:
        self.is_closed = True
        self.wake()

    def fail_all(self, error: RequestError) -> None:
        self._respond(self._take(lambda job: True), error)
        while engine_call := self.take_engine_call():
            engine_call.result.set_exception(error)

    def drop_expired(self) -> None:
        if expired := self._take(lambda job: not job.is_started and job.deadline < time.monotonic()):
            self._respond(expired, RequestError("expired", "the request expired while it waited; ask again"))

    def _check_open(self) -> None:
        if self.is_closed:
            raise shutting_down()
        if self.is_stalled:
            raise stalled()

    def _respond(self, jobs: list[Job], result: Answer | RequestError) -> None:
        if isinstance(result, RequestError):
            result.is_reported = True
        for job in jobs:
            if job.respond(result):
                log.info("request %r: %s", job.id, summarise(result, job.waited_s))
                self.recent.note(job, result)
                if isinstance(result, Answer):
                    self._on_answer(result)

    def _take(self, is_chosen: Callable[[Job], bool]) -> list[Job]:
        with self._changed:
            chosen = list(filter(is_chosen, self._jobs))
            self._jobs = [job for job in self._jobs if job not in chosen]
        return chosen


def _ends(engine_call: EngineCall, job: Job) -> bool:
    return isinstance(engine_call, ConversationEnd) and engine_call.name == job.request.conversation


def stalled() -> RequestError:
    return RequestError("stalled", "the model has stopped advancing; ask again when the daemon has restarted")


def shutting_down() -> RequestError:
    return RequestError("shutting_down", "the daemon is stopping; ask again when it is online")
