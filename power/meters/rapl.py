"""The processor's own energy counters."""

import logging
from pathlib import Path

from boards import sysfs
from power.meters.meter import Reading, Scope

log = logging.getLogger(__name__)


class RaplMeter:
    source = "rapl"
    scope: Scope = "package"

    def __init__(self, zones: list[Path]) -> None:
        self._zones = zones
        self._previous: list[int] | None = None
        self._microjoules = 0

    @classmethod
    def find(cls, root: Path) -> "RaplMeter | None":
        """Packages only: every other zone lies within one, contains one or repeats one."""
        candidates = sorted(root.glob("sys/class/powercap/intel-rapl:*"))
        zones = [zone for zone in candidates if (sysfs.read_text(zone / "name") or "").startswith("package-")]
        if not zones:
            return None
        meter = cls(zones)
        if meter.read() is None:
            log.warning("cannot read %s; power is unknown until this user may read it", zones[0] / "energy_uj")
        return meter

    def read(self) -> Reading | None:
        counts = [count for zone in self._zones if (count := sysfs.read_int(zone / "energy_uj")) is not None]
        if len(counts) < len(self._zones):
            self._previous = None
            return None
        previous, self._previous = self._previous or counts, counts
        for zone, before, now in zip(self._zones, previous, counts, strict=True):
            wrap = sysfs.read_int(zone / "max_energy_range_uj") if now < before else 0
            if wrap is None:
                return None
            self._microjoules += now - before + wrap
        return Reading(joules=self._microjoules / 1e6)
