"""Turns a meter's readings into watts and joules."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from power.meters.meter import Meter, Reading, Scope

SAMPLE_SECONDS = 0.25
AVERAGE_SECONDS = 2.0
LEAST_GAUGE_SAMPLES = 4  # fewer say too little about an answer


@dataclass(frozen=True)
class Energy:
    joules: float
    scope: Scope
    source: str


class Mark(NamedTuple):
    time: float
    joules: float
    samples: int
    failures: int


class PowerMonitor:
    """`sample` must be called every SAMPLE_SECONDS."""

    def __init__(self, meter: Meter, clock: Callable[[], float] = time.monotonic) -> None:
        self.meter = meter
        self._clock = clock
        self._lock = threading.Lock()
        self._reading: Reading | None = None
        self._mark = Mark(clock(), 0.0, 0, 0)
        self._recent: deque[Mark] = deque()

    @property
    def joules(self) -> float:
        """All that has been measured."""
        return self._mark.joules

    def sample(self) -> Mark:
        with self._lock:
            reading, now, mark = self.meter.read(), self._clock(), self._mark
            used = _joules_between(self._reading, reading, now - mark.time)
            self._reading = reading
            self._mark = Mark(now, mark.joules + used, mark.samples + 1, mark.failures + (reading is None))
            if reading is None:
                self._recent.clear()
            else:
                self._recent.append(self._mark)
            while len(self._recent) > 2 and now - self._recent[1].time >= AVERAGE_SECONDS:
                self._recent.popleft()
            # A mark that failed itself must differ from every later one.
            return self._mark if reading else self._mark._replace(failures=mark.failures)

    def watts(self) -> float | None:
        """The recent mean; None if the last reading failed or is stale."""
        with self._lock:
            if not self._reading or self._clock() - self._mark.time > AVERAGE_SECONDS:
                return None
            first, last = self._recent[0], self._recent[-1]
            if last.time - first.time < SAMPLE_SECONDS:
                return self._reading.watts
            return (last.joules - first.joules) / (last.time - first.time)

    def energy_since(self, start: Mark) -> Energy | None:
        """None unless the meter was there throughout and fast enough to tell."""
        end = self.sample()
        reading = self._reading
        if reading is None or end.failures != start.failures:
            return None
        if reading.joules is None and end.samples - start.samples < LEAST_GAUGE_SAMPLES:
            return None
        return Energy(round(end.joules - start.joules, 3), self.meter.scope, self.meter.source)


def _joules_between(before: Reading | None, after: Reading | None, seconds: float) -> float:
    if before and after and before.joules is not None and after.joules is not None:
        return after.joules - before.joules
    if before and after and before.watts is not None and after.watts is not None:
        return (before.watts + after.watts) / 2 * seconds
    return 0.0
