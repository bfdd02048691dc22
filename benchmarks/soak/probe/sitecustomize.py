"""Loaded into the daemon: it lists what the queue accepts, so that a result which never comes is noticed."""

import os

import tests.support.stalling.sitecustomize  # noqa: F401
from edge.scheduler.job import Job
from edge.scheduler.queue import JobQueue

submit = JobQueue.submit
accepted = os.open(os.environ["SOAK_ACCEPTED_FILE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def submit_and_note(queue: JobQueue, job: Job) -> None:
    submit(queue, job)
    os.write(accepted, f"{job.id}\n".encode())


JobQueue.submit = submit_and_note
