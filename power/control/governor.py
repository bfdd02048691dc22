"""Turns the limits into a number of threads, and pauses between steps."""

import logging
import math
import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from power.control.budget import WattBudget
from power.control.cooling import Cooling
from power.meters.meter import Clock
from power.monitor import PowerMonitor

log = logging.getLogger(__name__)
State = Literal["free", "watts", "celsius", "budget_too_low", "meter_lost", "meter_slow"]
LEAST_CORES = 0.05  # so that answers still finish
LEAST_PAUSE_SECONDS = 0.03  # shorter ones are saved up: each costs a wake-up and cold caches
MIXING_SECONDS = 0.15  # a lead that steps with one thread fewer make up for, without a pause
RESTING_HEAT_SECONDS = 5.0
SLOWEST_METER_SECONDS = 30.0  # between readings; a slower one cannot tell what an answer draws
LOG_SECONDS, LOG_POINTS = 0.01, 1024


@dataclass(frozen=True)
class Throttle:
    threads: int
    max_watts: float | None = None
    max_celsius: float | None = None


class Governor:
    """`adjust` is called a few times a second. The thread that works calls `begin_step` and `end_step`."""

    def __init__(
        self, monitor: PowerMonitor | None, read_celsius: Callable[[], float | None], clock: Clock = time.monotonic
    ) -> None:
        self.state: State = "free"
        self._monitor = monitor
        self._read_celsius = read_celsius
        self._clock = clock
        self.limits = Throttle(1)
        self._cores = math.inf  # that may work, on average
        self._budget, self._cooling = WattBudget(), Cooling()
        self._lock = threading.RLock()
        self._observed_at = self._felt_at = self._due = clock()
        self._is_meter_slow = bool(monitor and monitor.meter.may_be_slow)  # until it shows otherwise
        self._has_reading = False
        self._step: tuple[float, int] | None = None  # its start, and its threads
        self._core_seconds = 0.0
        self._log = deque([(clock(), 0.0)], maxlen=LOG_POINTS)

    @property
    def threads(self) -> int:
        """The most that work."""
        return math.ceil(min(self._cores, self.limits.threads))

    @property
    def pace(self) -> float:
        """The share of the threads' time that may be used."""
        return min(1.0, self._cores / self.limits.threads)

    @property
    def is_limited(self) -> bool:
        return self.limits.max_watts is not None or self.limits.max_celsius is not None

    def set_limits(self, limits: Throttle) -> None:
        with self._lock:
            self.limits = limits
            self.adjust()

    def adjust(self) -> None:
        with self._lock:
            threads, (for_watts, state), for_heat = self.limits.threads, self._follow_watts(), self._follow_heat()
            cores = min(for_watts, for_heat)
            if state in ("free", "watts"):
                state = "free" if cores >= threads else "watts" if cores == for_watts else "celsius"
            if self.state != state == "budget_too_low":
                log.warning("max_watts is not above the idle power, so answers run at the slowest pace")
            if self.state != state == "meter_slow":
                log.warning("the meter reports too seldom to steer by, so max_watts is not held until it is quicker")
            self.state, self._cores = state, math.inf if cores >= threads else max(cores, LEAST_CORES)

    def threads_for_step(self) -> int:
        """Decoding waits on memory, so one thread fewer loses less speed than a pause that saves as much."""
        with self._lock:
            is_ahead = self._cores < self.threads and self._due > self._clock()
            return max(1, self.threads - is_ahead)

    def begin_step(self, threads: int) -> None:
        with self._lock:
            self._step = self._clock(), threads
            self._note(self._step[0])

    def end_step(self) -> None:
        with self._lock:
            if self._step:
                (began, threads), now, self._step = self._step, self._clock(), None
                self._core_seconds += threads * (now - began)
                self._note(now)
                self._due = max(self._due, began - LEAST_PAUSE_SECONDS) + threads * (now - began) / self._cores

    def pause_seconds(self) -> float:
        """Until the next step may begin."""
        seconds = self._due - self._clock()
        seconds -= MIXING_SECONDS if self.threads > 1 else 0
        return seconds if seconds >= LEAST_PAUSE_SECONDS else 0.0

    def _follow_watts(self) -> tuple[float, State]:
        if self._monitor is None or (max_watts := self.limits.max_watts) is None:
            return math.inf, "free"
        power, idle_watts = self._monitor.power(), self._monitor.idle_watts() or 0.0
        if power and power.end > self._observed_at:
            if self._has_reading:
                self._is_meter_slow = power.end - self._observed_at > SLOWEST_METER_SECONDS
            if not self._is_meter_slow:
                load = (self._work_until(power.end) - self._work_until(power.start)) / (power.end - power.start)
                self._budget.observe(power.watts, load, power.end - self._observed_at, max_watts, idle_watts)
            self._observed_at = power.end
        self._has_reading = power is not None
        if self._is_meter_slow or (power and self._clock() - power.end > SLOWEST_METER_SECONDS):
            return math.inf, "meter_slow"
        state: State = "budget_too_low" if max_watts <= idle_watts else "watts" if power else "meter_lost"
        return self._budget.cores(max_watts, idle_watts, is_measured=power is not None), state

    def _follow_heat(self) -> float:
        if self.limits.max_celsius is None:
            return math.inf
        now = self._clock()
        is_due = self._log[-1][0] > self._felt_at or self._step or now - self._felt_at >= RESTING_HEAT_SECONDS
        if is_due and (celsius := self._read_celsius()) is not None:
            self._cooling.observe(celsius, self.limits.max_celsius, min(now - self._felt_at, RESTING_HEAT_SECONDS))
            self._felt_at = now
        return self._cooling.share * self.limits.threads

    def _note(self, now: float) -> None:
        if len(self._log) > 1 and self._log[-1][0] - self._log[-2][0] < LOG_SECONDS > now - self._log[-1][0]:
            self._log.pop()
        self._log.append((now, self._core_seconds))

    def _work_until(self, moment: float) -> float:
        """In core-seconds."""
        index = bisect_left(self._log, (moment,))
        if index == len(self._log):
            return self._core_seconds + (self._step[1] * (moment - self._step[0]) if self._step else 0)
        (start, before), (end, after) = self._log[max(index - 1, 0)], self._log[index]
        return after if end == start else before + (after - before) * (moment - start) / (end - start)
