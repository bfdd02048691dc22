"""What a decode step of several tokens costs on this device, measured while it decodes."""

from collections import deque
from itertools import accumulate
from statistics import median_low
from typing import NamedTuple

import numpy as np

from edge.engine.speculation.drafter import MAX_DRAFT

MAX_STEP = MAX_DRAFT + 1
COMPARED_STEPS = 4  # after a step of one token, this many ran at the same depth and clock rate
LEAST_SAMPLES, KEPT_SAMPLES = 2, 7
SAMPLE_LIFE = 2048  # steps; so a size that once looked dear is tried again
FIRST_INTERVAL, LAST_INTERVAL = 8, 64  # steps between those of one token, while every step could have a draft


class _Sample(NamedTuple):
    step: int
    ratio: float


class StepCosts:
    """In units of a step of one token. A size that has not been measured lies on the line through those that have."""

    def __init__(self) -> None:
        self.seconds = 0.0  # of the unit, lately
        self._costs = [1.0] * (MAX_STEP + 1)
        self._samples: dict[int, deque[_Sample]] = {}
        self._is_measured = False
        self._single = 0.0  # seconds
        self._steps, self._single_at, self._interval = 0, -LAST_INTERVAL, FIRST_INTERVAL

    def of(self, size: int) -> float:
        return self._costs[min(size, MAX_STEP)]

    @property
    def largest(self) -> int:
        """The most tokens that the next step should have. Now and then that is one, for the comparison."""
        if self._steps - self._single_at >= self._interval:
            return 1
        return MAX_STEP if self._is_measured else 2

    def record(self, size: int, seconds: float) -> None:
        self._steps += 1
        if size == 1:
            self._single, self._single_at = seconds, self._steps
        elif size <= MAX_STEP and self._single and self._steps - self._single_at <= COMPARED_STEPS:
            samples = self._samples.setdefault(size, deque(maxlen=KEPT_SAMPLES))
            samples.append(_Sample(self._steps, seconds / self._single))
            self._interval = min(LAST_INTERVAL, self._interval + 1)
            self._refit()
        if self._steps % LAST_INTERVAL == 0:
            self._refit()
        if size <= MAX_STEP:
            self.seconds = seconds / self.of(size)

    def _refit(self) -> None:
        known = {1: 1.0}
        for size, samples in sorted(self._samples.items()):
            ratios = [sample.ratio for sample in samples if self._steps - sample.step < SAMPLE_LIFE]
            if len(ratios) >= LEAST_SAMPLES:
                known[size] = median_low(ratios)
        self._is_measured = (last := max(known)) > 1
        if 1 < last < MAX_STEP:
            known[MAX_STEP] = 1 + (known[last] - 1) * (MAX_STEP - 1) / (last - 1)
        self._costs = list(accumulate(np.interp(range(MAX_STEP + 1), list(known), list(known.values())).tolist(), max))
