"""How busy the NPU is."""

import re
import statistics
import time
from pathlib import Path

from boards import sysfs
from power.meters.meter import Clock

# Only root may enter debugfs, so the service has the driver's folder mounted under /run.
ROCKCHIP_FILES = ("run/edgellm/rknpu/load", "proc/rknpu/load", "sys/kernel/debug/rknpu/load")
INTEL_FILES = "sys/bus/pci/drivers/intel_vpu/*:*/npu_busy_time_us"


class NpuLoad:
    def __init__(self, root: Path, clock: Clock = time.monotonic) -> None:
        self._root = root
        self._clock = clock
        self._last = clock(), self._busy_seconds()

    def read(self) -> float | None:
        """In percent: the mean of Rockchip's cores now, or Intel's since the last call."""
        for name in ROCKCHIP_FILES:
            if cores := re.findall(r"(\d{1,3})%", sysfs.read_text(self._root / name) or ""):
                return round(statistics.fmean(map(int, cores)), 1)
        now, busy = self._clock(), self._busy_seconds()
        (then, before), self._last = self._last, (now, busy)
        if busy is None or before is None or busy < before or now <= then:
            return None
        return round(min(100.0, 100 * (busy - before) / (now - then)), 1)

    def _busy_seconds(self) -> float | None:
        path = min(self._root.glob(INTEL_FILES), default=None)
        return sysfs.read_product(path.parent, [path.name], 1e-6) if path else None
