"""Adds up watts that are reported now and then. Each holds until the next comes, or until it is stale."""

import math
import threading

from power.meters.meter import MAX_WATTS, Clock, Reading


class Gauge:
    def __init__(self, clock: Clock, stale_seconds: float, refresh_seconds: float = 0) -> None:
        """The device measures anew every `refresh_seconds`; asking it more often only repeats a sample."""
        self._clock = clock
        self._stale_seconds = stale_seconds
        self._refresh_seconds = refresh_seconds
        self._lock = threading.Lock()
        self._watts: float | None = None
        self._joules = 0.0
        self._samples = 0
        self._reported_at = self._sampled_at = -math.inf

    def report(self, watts: float | None) -> None:
        """None means that the device is gone. The sign only tells how it was wired."""
        if watts is not None and not abs(watts) <= MAX_WATTS:
            return
        with self._lock:
            now = self._clock()
            self._joules = self._joules_at(now)
            self._watts, self._reported_at = watts and abs(watts), now
            if watts is not None and now - self._sampled_at >= 0.9 * self._refresh_seconds:
                self._samples, self._sampled_at = self._samples + 1, now

    def read(self) -> Reading | None:
        with self._lock:
            now = self._clock()
            if self._watts is None or now - self._reported_at > self._stale_seconds:
                return None
            return Reading(self._joules_at(now), self._watts, self._samples)

    def _joules_at(self, now: float) -> float:
        return self._joules + (self._watts or 0) * min(now - self._reported_at, self._stale_seconds)
