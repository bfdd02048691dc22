"""The governors that set the clock rates. systemd/clocks can pin the same ones."""

from collections.abc import Iterator
from pathlib import Path

from boards import sysfs
from boards.findings import Finding

CLOCKS = (  # the folders, the prefix of their files' names, and their unit in MHz
    ("sys/devices/system/cpu/cpufreq/policy*", "scaling_", 1e-3),
    ("sys/class/devfreq/*.npu", "", 1e-6),
    ("sys/class/devfreq/dmc", "", 1e-6),  # the memory's
)
PINNING = "`systemctl enable --now edgellm-clocks` pins them, at more idle power"


def findings(root: Path) -> Iterator[Finding]:
    """A governor that saves power is a choice, and no fault."""
    governors = set()
    for pattern, prefix, unit in CLOCKS:
        for folder in sorted(root.glob(pattern)):
            governors.add(governor := sysfs.read_text(folder / f"{prefix}governor"))
            now, most = (unit * (sysfs.read_int(folder / f"{prefix}{name}_freq") or 0) for name in ("cur", "max"))
            yield Finding(f"Clock {folder.name}", f"{now:.0f} of {most:.0f} MHz, governor {governor}")
    if governors - {"performance", None}:
        yield Finding("Clocks", f"not all stay at their top rate; {PINNING}")
