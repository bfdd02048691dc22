"""The loop that steps the runner. It alone knows of priorities, cancelling, pauses and progress."""

import logging
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

from common.errors import UserError
from edge.api.answer import Answer
from edge.api.errors import RequestError
from edge.runner.run import Run
from edge.runner.runner import Runner
from edge.scheduler.engine_calls import EngineCall, TokenCount
from edge.scheduler.job import Job
from edge.scheduler.pacing import Pacer
from edge.scheduler.policy import Policy
from edge.scheduler.queue import JobQueue
from power.readings import Measurements, Sensors

log = logging.getLogger(__name__)
IDLE_SECONDS = 0.5
LOAD_SECONDS = 3600.0  # hashing, compiling and checking a model, from an SD card


class ServedModel(Protocol):
    @property
    def runner(self) -> Runner: ...

    @property
    def has_pending_change(self) -> bool: ...

    def apply_change(self) -> None:
        """It may replace the runner, so no request may be under way."""

    def end_conversation(self, name: str) -> bool:
        """Forgets it, on disk too. False if it is unknown."""

    def housekeep(self) -> None:
        """Called after each result."""

    def save_if_due(self) -> None:
        """Called while there is nothing to do."""


@dataclass
class _Started:
    run: Run
    energy: Measurements


class Scheduler:
    def __init__(
        self,
        queue: JobQueue,
        model: ServedModel,
        sensors: Sensors,
        pacer: Pacer,
        stall_timeout: float,
    ) -> None:
        self._queue = queue
        self._model = model
        self._sensors = sensors
        self._pacer = pacer
        self._stall_timeout = stall_timeout
        self._policy = Policy()
        self._started: dict[Job, _Started] = {}
        self._draining: set[Job] | None = None  # those that a pending change found under way

    def run(self) -> None:
        """Returns when the queue is closed."""
        queue = self._queue
        while not queue.is_closed:
            queue.note_progress(self._stall_timeout)
            engine_call = queue.take_engine_call()  # first: an ending has cancelled jobs that must finish before it
            for cancelled in [each for each in self._started if each.is_cancelled]:
                self._finish(cancelled)
            if engine_call:
                self._do(engine_call)
            if self._model.has_pending_change and not self._started:
                queue.note_progress(LOAD_SECONDS)
                self._model.apply_change()
            elif not (job := self._choose()):
                self._model.save_if_due()
                queue.wait(IDLE_SECONDS)
            elif job is queue.running or self._switch_to(job):
                self._step(job)
        for job in list(self._started):
            self._abandon(job)

    def _do(self, engine_call: EngineCall) -> None:
        try:
            if isinstance(engine_call, TokenCount):
                engine_call.result.set_result(self._model.runner.count_tokens(engine_call.request))
            else:
                self._queue.recent.forget_words(engine_call.name)
                engine_call.result.set_result(self._model.end_conversation(engine_call.name))
        except Exception as error:
            engine_call.result.set_exception(_as_request_error(type(engine_call).__name__, error))

    def _choose(self) -> Job | None:
        """While a change waits for the answers under way, others may still pass them, but cannot hold it up further."""
        jobs, running = self._queue.jobs(), self._queue.running
        if not self._model.has_pending_change:
            self._draining = None
        elif self._draining is None:
            self._draining = set(self._started)
        elif self._draining.isdisjoint(self._started):
            jobs = [job for job in jobs if job.is_started]
        job = self._policy.choose(jobs, running, time.monotonic())
        return job if job is running or not running or self._suspend(running) else running

    def _suspend(self, job: Job) -> bool:
        started = self._started[job]
        with self._failing(job):
            if not self._model.runner.suspend(started.run):
                return False
            started.energy.pause()
            self._queue.running = None
        return True

    def _switch_to(self, job: Job) -> bool:
        if not self._queue.mark_running(job):
            return False
        if job in self._started:
            self._started[job].energy.resume()
            return True
        energy = self._sensors.measure()
        with self._failing(job):
            self._started[job] = _Started(self._model.runner.start(job.request), energy)
            return True
        energy.close()
        return False

    def _step(self, job: Job) -> None:
        """Or a slice of a pause, which counts as the job's time."""
        started, began = self._started[job], time.monotonic()
        with self._failing(job):
            output = None if self._pacer.rest() else self._pacer.step(self._model.runner, started.run)
            job.waiting_since = time.monotonic()
            job.run_seconds += 0 if output and output.is_replay else job.waiting_since - began
            if started.run.phase == "decode":
                started.energy.end_prefill()
            if output and job.request.stream and not job.is_cancelled:
                for piece in output.pieces:
                    job.responder.stream(*piece)
            if started.run.is_finished:
                self._finish(job)

    def _finish(self, job: Job) -> None:
        started = self._started[job]
        with self._failing(job):
            answer = self._model.runner.finish(started.run)
            energy, estimated_joules = started.energy.close()
            self._deliver(job, replace(answer, energy=energy, estimated_joules=estimated_joules))

    def _abandon(self, job: Job) -> None:
        """Leaves its result to the caller."""
        started = self._started.pop(job)
        started.energy.close()
        self._model.runner.abort(started.run)

    def _deliver(self, job: Job, result: Answer | RequestError) -> None:
        self._started.pop(job, None)
        self._queue.deliver(job, result)
        self._model.housekeep()

    @contextmanager
    def _failing(self, job: Job) -> Iterator[None]:
        """An error ends that job, and no other."""
        try:
            yield
        except Exception as error:
            if job in self._started:
                self._abandon(job)
            self._deliver(job, _as_request_error(job.id, error))


def _as_request_error(name: str, error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error.with_traceback(None)
    if isinstance(error, UserError):
        log.error("request %r failed: %s", name, error)
        return RequestError("internal", str(error))
    frames = "".join(traceback.format_tb(error.__traceback__))  # its message may quote the prompt
    log.error("request %r failed with %s:\n%s", name, type(error).__name__, frames)
    return RequestError("internal", f"{type(error).__name__} in the daemon; see its log")
