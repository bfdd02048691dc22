"""Chooses the job that takes the next step."""

import math
from collections.abc import Sequence

from edge.scheduler.job import Job

PASS_SECONDS = 2.0  # an answer that has run this long lets a newcomer of its own priority pass
STARVED_SECONDS, TURN_SECONDS = 10.0, 1.0  # a job that was passed for this long gets a turn of that length


class Policy:
    """The most urgent runs. Among equals the one that has run least does, and among short ones the first to come."""

    def __init__(self) -> None:
        self._turn: tuple[Job, float] | None = None  # with the `run_seconds` at which it ends
        self._last_turn = -math.inf

    def choose(self, jobs: Sequence[Job], running: Job | None, now: float) -> Job | None:
        """`jobs` are in order of arrival."""
        ranks = _ready(jobs)
        if self._turn and self._turn[0] in ranks and self._turn[0].run_seconds < self._turn[1]:
            self._last_turn = now
            return self._turn[0]
        self._turn = None
        if not ranks:
            return None
        best = min(ranks, key=lambda job: (ranks[job], _service(job)))
        # The factor keeps two long answers from changing places at every step.
        if running and ranks.get(running) == ranks[best] and running.run_seconds < PASS_SECONDS + 2 * _service(best):
            best = running
        passed = [job for job in ranks if job is not best and (job.is_started or ranks[job] > ranks[best])]
        longest = min(passed, key=lambda job: job.waiting_since, default=None)
        if longest and now - max(longest.waiting_since, self._last_turn) >= STARVED_SECONDS:
            self._turn, self._last_turn = (longest, longest.run_seconds + TURN_SECONDS), now
            return longest
        return best


def _ready(jobs: Sequence[Job]) -> dict[Job, int]:
    """With their ranks. A conversation's requests run in order, so its first takes the rank of its most urgent."""
    ranks: dict[Job, int] = {}
    first_of: dict[str, Job] = {}
    for job in jobs:
        name = job.request.conversation
        first = job if name is None else first_of.setdefault(name, job)
        ranks[first] = min(job.rank, ranks.get(first, job.rank))
    return ranks


def _service(job: Job) -> float:
    return job.run_seconds if job.run_seconds >= PASS_SECONDS else 0.0
