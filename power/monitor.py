"""Turns a meter's readings into watts, and into the joules between two moments."""

import statistics
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from power.meters.meter import Clock, Meter, Reading

AVERAGE_SECONDS = 2.0
SETTLE_SECONDS = 4.0  # after work, until the mean holds none of it even on a meter that lags
LEAST_GAUGE_SAMPLES = 8  # with fewer, one that is late shifts too much of the result
IDLE_SAMPLES = 61


class Mark(NamedTuple):
    time: float
    reading: Reading | None
    failures: int  # so far


class Power(NamedTuple):
    watts: float
    start: float  # of the time that it stands for
    end: float


class PowerMonitor:
    """`sample` must be called at least twice in AVERAGE_SECONDS."""

    def __init__(self, meter: Meter, clock: Clock = time.monotonic) -> None:
        self.meter = meter
        self.joules = 0.0  # all that has been measured
        self.is_working = threading.Event()
        self._clock = clock
        self._lock = threading.Lock()
        self._failures = 0
        self._recent: deque[tuple[float, Reading]] = deque()
        self._samples: int | None = None
        self._measured_at = clock()
        self._idle_from = clock() + SETTLE_SECONDS
        self._idle: deque[float] = deque(maxlen=IDLE_SAMPLES)

    def begin_work(self) -> Mark:
        mark = self.sample()
        self.is_working.set()
        return mark

    def end_work(self) -> Mark:
        self._idle_from = self._clock() + SETTLE_SECONDS
        self.is_working.clear()
        return self.sample()

    def sample(self) -> Mark:
        with self._lock:
            reading, now = self.meter.read(), self._clock()
            if reading is None:
                self._failures += 1
                self._recent.clear()
                return Mark(now, None, self._failures)
            self.joules = reading.joules
            self._recent.append((now, reading))
            while len(self._recent) > 2 and now - self._recent[1][0] >= AVERAGE_SECONDS:
                self._recent.popleft()
            if reading.samples is None or reading.samples != self._samples:
                self._samples, self._measured_at = reading.samples, now
                if not self.is_working.is_set() and now >= self._idle_from and (power := self._power()):
                    self._idle.append(power.watts)
            return Mark(now, reading, self._failures)

    def power(self) -> Power | None:
        """The recent mean, or a slow meter's latest. None if the last reading failed or is stale."""
        with self._lock:
            is_fresh = self._recent and self._clock() - self._recent[-1][0] <= AVERAGE_SECONDS
            return self._power() if is_fresh else None

    def idle_watts(self) -> float | None:
        """None until the board has been seen at rest."""
        with self._lock:
            return statistics.median(self._idle) if self._idle else None

    def _power(self) -> Power | None:
        (start, first), (end, last) = self._recent[0], self._recent[-1]
        if last.watts is not None and (last.is_coarse or (last.samples or 0) - (first.samples or 0) < 2):
            return Power(last.watts, self._measured_at - AVERAGE_SECONDS, self._measured_at)
        if end - start < AVERAGE_SECONDS / 8:
            return None if last.watts is None else Power(last.watts, end - AVERAGE_SECONDS, end)
        return Power((last.joules - first.joules) / (end - start), start, end)


def joules_during(stretches: Sequence[tuple[Mark, Mark]]) -> float | None:
    """None unless the meter was there throughout each, and fast enough to tell their sum."""
    joules, samples = 0.0, None
    for start, end in stretches:
        first, last = start.reading, end.reading
        if first is None or last is None or start.failures != end.failures or last.is_coarse:
            return None
        joules += last.joules - first.joules
        if last.samples is not None:
            samples = (samples or 0) + last.samples - (first.samples or 0)
    return joules if stretches and (samples is None or samples >= LEAST_GAUGE_SAMPLES) else None
