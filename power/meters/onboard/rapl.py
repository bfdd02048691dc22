"""The processor's own energy counters."""

from pathlib import Path

from boards import sysfs
from power.meters.address import MeterAddress
from power.meters.counter import Counter
from power.meters.meter import Meter, MeterContext, Reading, why_unreadable

MOST_WATTS, SLACK_JOULES = 1000, 100


class RaplMeter(Meter):
    """Packages, or the platform zone. Every other zone lies within one of those, or repeats one."""

    def __init__(self, address: MeterAddress, context: MeterContext) -> None:
        if address.where not in ("", "package", "psys"):
            raise address.fault("write rapl for the processor, or rapl:psys for the platform")
        is_platform = address.where == "psys"
        self.source = "rapl:psys" if is_platform else "rapl"
        self.scope = address.scope("board" if is_platform else "package")
        self._counters = {
            zone: Counter(context.clock, MOST_WATTS, SLACK_JOULES)
            for zone in sorted(context.root.glob("sys/class/powercap/intel-rapl:*"))
            if (sysfs.read_text(zone / "name") or "").startswith(address.where or "package-")
        }
        if not self._counters:
            raise address.fault("there is no such zone in /sys/class/powercap; load intel_rapl_msr")

    def read(self) -> Reading | None:
        followed = [_follow(zone, counter) for zone, counter in self._counters.items()]
        return Reading(sum(counter.joules for counter in self._counters.values())) if all(followed) else None

    def why_silent(self) -> str | None:
        return why_unreadable(zone / "energy_uj" for zone in self._counters)


def _follow(zone: Path, counter: Counter) -> bool:
    count, limit = (sysfs.read_int(zone / name) for name in ("energy_uj", "max_energy_range_uj"))
    return count is not None and counter.follow(count / 1e6, limit and limit / 1e6)
