"""Runs the queue's jobs on the engine."""

import logging
from collections.abc import Callable

from boards.errors import UserError
from edge.daemon.jobs import Job, JobQueue, shutting_down
from edge.engine.engine import Engine
from edge.engine.request import Answer
from edge.errors import RequestError
from edge.text.answer import Channel
from power.monitor import PowerMonitor

log = logging.getLogger(__name__)


def work(engine: Engine, jobs: JobQueue, monitor: PowerMonitor | None, on_answer: Callable[[Answer], None]) -> None:
    """Returns when the queue is closed and every job in it has been told so."""
    while job := jobs.take():
        try:
            mark = monitor.sample() if monitor else None
            answer = _answer(engine, jobs, job)
            energy = monitor.energy_since(mark) if monitor and mark else None
        except RequestError as error:
            job.responder.fail(error)
        except UserError as error:
            log.error("request %r failed: %s", job.id, error)
            job.responder.fail(RequestError("internal", str(error)))
        except Exception as error:
            log.exception("request %r failed", job.id)
            job.responder.fail(RequestError("internal", f"{type(error).__name__} in the daemon; see its log"))
        else:
            log.info("request %r: %s, %s", job.id, answer.finish_reason, answer.usage)
            job.responder.finish(answer, energy)
            jobs.running = None
            on_answer(answer)


def _answer(engine: Engine, jobs: JobQueue, job: Job) -> Answer:
    def listen(channel: Channel, text: str) -> None:
        if job.request.stream:
            job.responder.stream(channel, text)

    if jobs.is_closed:
        raise shutting_down()
    answer = engine.answer(job.request, listen, lambda: job.is_cancelled or jobs.is_closed)
    if answer.finish_reason == "cancelled" and not job.is_cancelled:
        raise shutting_down()
    return answer
