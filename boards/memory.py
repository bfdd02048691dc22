"""How much memory this process may count on."""

import re
from pathlib import Path

from boards import sysfs

GIB = 1 << 30
SYSTEM_BYTES = 400_000_000  # an estimate for the kernel and a small Linux's services
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # of control groups in versions 2 and 1


def usable_memory(root: Path = sysfs.ROOT) -> int | None:
    """The machine's, less the system's share, or the limit of any control group that we are in. None if unknown."""
    limits = []
    if total := re.search(r"MemTotal:\s*(\d+) kB", sysfs.read_text(root / "proc/meminfo") or ""):
        limits.append(max(0, 1024 * int(total[1]) - SYSTEM_BYTES))
    for controller, name in LIMIT_FILES.items():
        if group := re.search(
            rf"^\d+:{controller}:/(.*)", sysfs.read_text(root / "proc/self/cgroup") or "", re.MULTILINE
        ):
            folders = (root / "sys/fs/cgroup" / controller / each for each in (Path(group[1]), *Path(group[1]).parents))
            limits += [limit for folder in folders if (limit := sysfs.read_int(folder / name))]
    return min(limits, default=None)


def usable_share(gigabytes: float) -> int:
    """Of a board that is sold with this much. Firmware and devices keep about 4%."""
    return max(0, int(0.96 * gigabytes * GIB) - SYSTEM_BYTES)
