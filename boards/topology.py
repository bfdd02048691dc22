"""Ranks the cores and chooses those that run the model."""

from collections.abc import Collection
from pathlib import Path

from boards import sysfs
from boards.affinity import granted_cpus
from boards.profile import Board

# Cores of one design differ a little by cluster or by turbo limit; a little core is far below this share.
SAME_TIER = 0.8
SWEPT_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


def choose_cores(
    board: Board, threads: int | None = None, allowed: Collection[int] | None = None, root: Path = sysfs.ROOT
) -> list[int]:
    """One CPU per physical core of the fastest allowed tier or, given `threads`, that many of the best."""
    cpus = set(granted_cpus() if allowed is None else allowed)
    leaders: list[list[int]] = []
    siblings: list[int] = []
    for tier in core_tiers(board, cpus, root):
        leaders.append([cpu for cpu in tier if cpu == min(_siblings(cpu, root) & cpus)])
        siblings += [cpu for cpu in tier if cpu not in leaders[-1]]
    if threads is None:
        return leaders[0]
    return ([cpu for tier in leaders for cpu in tier] + siblings)[:threads]


def core_choices(board: Board, root: Path = sysfs.ROOT) -> list[tuple[int, ...]]:
    """Those worth trying: the first cores of each tier, and each tier together with all the faster ones."""
    choices: list[tuple[int, ...]] = []
    faster: tuple[int, ...] = ()
    for tier in core_tiers(board, set(granted_cpus()), root):
        cores = tuple(choose_cores(board, None, tier, root))
        faster += cores
        choices += [*(cores[:count] for count in SWEPT_COUNTS if count < len(cores)), cores, faster]
    return list(dict.fromkeys(choices))


def core_tiers(board: Board, cpus: set[int], root: Path = sysfs.ROOT) -> list[list[int]]:
    """`cpus` in groups of like speed, fastest first."""
    tiers = (
        _intel_hybrid_tiers(root)
        or _tiers_by("cpu_capacity", cpus, root)
        or ([set(board.big_cores)] if board.big_cores else [])
        or _tiers_by("cpufreq/cpuinfo_max_freq", cpus, root)
    )
    unranked = cpus.difference(*tiers)
    return [sorted(tier & cpus) for tier in [*tiers, unranked] if tier & cpus]


def _cpu_folder(cpu: int, root: Path) -> Path:
    return root / f"sys/devices/system/cpu/cpu{cpu}"


def _siblings(cpu: int, root: Path) -> set[int]:
    return sysfs.read_cpu_list(_cpu_folder(cpu, root) / "topology/thread_siblings_list") | {cpu}


def _intel_hybrid_tiers(root: Path) -> list[set[int]]:
    performance, efficient, low_power = (
        sysfs.read_cpu_list(root / f"sys/devices/cpu_{kind}/cpus") for kind in ("core", "atom", "lowpower")
    )
    if not performance:
        return []
    # Most kernels list the low-power cores among the efficient ones; they lack the L3 cache.
    low_power |= {cpu for cpu in efficient if not (_cpu_folder(cpu, root) / "cache/index3").exists()}
    return [performance, efficient - low_power, low_power]


def _tiers_by(attribute: str, cpus: set[int], root: Path) -> list[set[int]]:
    """Empty when the attribute does not tell the cores apart."""
    speeds = {cpu: speed for cpu in cpus if (speed := sysfs.read_int(_cpu_folder(cpu, root) / attribute))}
    tiers = []
    while speeds:
        floor = SAME_TIER * max(speeds.values())
        tiers.append({cpu for cpu, speed in speeds.items() if speed >= floor})
        speeds = {cpu: speed for cpu, speed in speeds.items() if speed < floor}
    return tiers if len(tiers) > 1 else []
