"""Learns what a working core costs, and so how many a watt budget pays for."""

import math

FIRST_CORES = 0.2  # before anything is known
DOUBLING_SECONDS = 1.2  # of that first allowance, so that a meter that lags can keep up
MEMORY_SECONDS = 3.0
REPAY_SECONDS = 3.0
AIM = 0.98
LEAST_LOAD = 0.01


class WattBudget:
    """A wrong idle power or a curved cost does no harm: at rest, the rule's only fixed point is the budget."""

    def __init__(self) -> None:
        self._watts = self._load = 0.0  # fading sums, over times with work
        self._debt = 0.0  # joules beyond the budget
        self._tried_cores = FIRST_CORES
        self._safe_cores = FIRST_CORES

    def observe(self, watts: float, load: float, seconds: float, max_watts: float, idle_watts: float) -> None:
        """`load` cores were working while `watts` were drawn, `seconds` after the last observation."""
        weight, headroom = min(seconds, 1.0), max(0.0, max_watts - idle_watts)
        self._debt = min(max(self._debt + (watts - max_watts) * weight, -0.2 * headroom), REPAY_SECONDS * headroom)
        if load < LEAST_LOAD:
            return
        kept = math.exp(-weight / MEMORY_SECONDS)
        self._watts = kept * self._watts + weight * (watts - idle_watts)
        self._load = kept * self._load + weight * load
        self._tried_cores = min(self._tried_cores * 2 ** (weight / DOUBLING_SECONDS), 1e6)
        if watts <= max_watts:
            self._safe_cores = max(load, kept * self._safe_cores)

    def cores(self, max_watts: float, idle_watts: float, is_measured: bool) -> float:
        """Without a reading, it is no more than was last seen to be within the budget."""
        headroom = AIM * (max_watts - idle_watts) - (self._debt / REPAY_SECONDS if is_measured else 0)
        cores = headroom * self._load / self._watts if self._watts > 0 else math.inf
        return 0.0 if headroom <= 0 else min(cores, self._tried_cores if is_measured else self._safe_cores)
