"""For a board without a meter: watts from its cores' load, by a calibration that its owner has made."""

import os

from boards import sysfs
from power.meters.meter import Meter, MeterContext, Reading, Scope

BUSY_COLUMNS = (1, 2, 3, 6, 7)  # user, nice, system, irq, softirq


class LoadEstimate(Meter):
    """It is no measurement, so it is never offered under a measurement's name."""

    source = "estimate"
    scope: Scope = "board"

    def __init__(self, idle_watts: float, core_watts: float, context: MeterContext) -> None:
        self._idle_watts = idle_watts
        self._core_watts = core_watts
        self._context = context
        self._start: float | None = None

    def read(self) -> Reading | None:
        columns = (sysfs.read_text(self._context.root / "proc/stat") or "").partition("\n")[0].split()
        try:
            core_seconds = sum(int(columns[index]) for index in BUSY_COLUMNS) / os.sysconf("SC_CLK_TCK")
        except (IndexError, ValueError):
            return None
        joules = self._idle_watts * self._context.clock() + self._core_watts * core_seconds
        if self._start is None:
            self._start = joules
        return Reading(joules - self._start)
