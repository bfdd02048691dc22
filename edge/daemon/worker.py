"""Runs the queue's jobs on the engine, at the governor's pace, and notes what each cost."""

import logging
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace

from common.errors import UserError
from common.process import release_freed_memory
from edge.api.answer import Answer, Channel
from edge.api.errors import RequestError
from edge.daemon.changes import LOAD_SECONDS, Changes
from edge.daemon.jobs import Job, JobQueue, shutting_down
from edge.engine.engine import Engine
from power.control.governor import Governor
from power.energy import Bill
from power.readings import Sensors

log = logging.getLogger(__name__)
IDLE_SECONDS = 0.5
PAUSE_SLICE_SECONDS = 0.1
# A long step followed by a long pause would keep the budget only on a long average.
PACED_STEP_SECONDS, FREE_STEP_SECONDS = 0.15, 5.0


@dataclass(frozen=True)
class Worker:
    jobs: JobQueue
    changes: Changes
    sensors: Sensors
    governor: Governor
    stall_timeout: float
    on_result: Callable[[Answer | RequestError], None]
    on_change: Callable[[], None]

    def run(self) -> None:
        """Returns when the queue is closed."""
        while not self.jobs.is_closed:
            self.jobs.note_progress(LOAD_SECONDS if self.changes.wishes else self.stall_timeout)
            if self.changes.wishes:
                self.changes.make()
                self.on_change()
            elif job := self.jobs.take(IDLE_SECONDS):
                self._serve(job)

    def _serve(self, job: Job) -> None:
        model = self.changes.keeper.model
        assert model
        result = self._attempt(model.engine, job)
        if isinstance(result, Answer):
            log.info("request %r: %s, %s", job.id, result.finish_reason, result.usage)
            job.finish(result)
        else:
            job.fail(result)
        self.jobs.running = None
        self.on_result(result)
        model.warmth.save_if_due()
        release_freed_memory()

    def _attempt(self, engine: Engine, job: Job) -> Answer | RequestError:
        try:
            answer = self._answer(engine, job)
        except RequestError as error:
            return error.with_traceback(None)
        except UserError as error:
            log.error("request %r failed: %s", job.id, error)
            return RequestError("internal", str(error))
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__))  # its message may quote the prompt
            log.error("request %r failed with %s:\n%s", job.id, type(error).__name__, frames)
            return RequestError("internal", f"{type(error).__name__} in the daemon; see its log")
        return shutting_down() if answer.finish_reason == "cancelled" and not job.is_cancelled else answer

    def _answer(self, engine: Engine, job: Job) -> Answer:
        def listen(channel: Channel, text: str) -> None:
            if job.request.stream and not job.is_cancelled:
                job.responder.stream(channel, text)

        def note_prompt_read() -> None:
            if bill:
                bill.note_prompt_read()

        engine.context.step_seconds = PACED_STEP_SECONDS if self.governor.is_limited else FREE_STEP_SECONDS
        self._between_steps(engine, job)
        bill, estimate = (monitor and Bill(monitor) for monitor in (self.sensors.monitor, self.sensors.estimate))
        try:
            answer = engine.answer(job.request, listen, lambda: self._between_steps(engine, job), note_prompt_read)
        finally:
            self.governor.end_step()
            energy, estimated = bill.close() if bill else None, estimate.close() if estimate else None
        return replace(answer, energy=energy, estimated_joules=estimated.joules if estimated else None)

    def _between_steps(self, engine: Engine, job: Job) -> bool:
        """Returns whether the answer must end."""
        self.governor.end_step()
        while True:
            self.jobs.note_progress(self.stall_timeout)
            must_end = job.is_cancelled or self.jobs.is_closed
            if must_end or not (pause := self.governor.pause_seconds()):
                break
            time.sleep(min(pause, PAUSE_SLICE_SECONDS))
        self.governor.begin_step(engine.executor.use_threads(self.governor.threads_for_step()))
        return must_end
