"""Decodes on each choice of cores, to find the cheapest."""

import gc
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from boards.profile import find_board
from boards.topology import core_choices
from edge.engine.benchmark import SpeedTest
from edge.engine.loading import load_executor
from edge.settings import Settings
from npu.bundle.reader import Bundle
from power.monitor import PowerMonitor


@dataclass(frozen=True)
class CoreTrial:
    cores: tuple[int, ...]
    decode_tokens_per_s: float
    power_w: float | None
    joules_per_token: float | None


def trials(
    bundle: Bundle, settings: Settings, monitor: PowerMonitor | None, depth: int, seconds: float
) -> Iterator[CoreTrial]:
    for cores in core_choices(find_board(settings.board, settings.sysfs_root), settings.sysfs_root):
        yield _try(bundle, settings.model_copy(update={"cores": cores, "threads": None}), monitor, depth, seconds)
        gc.collect()


def best(tried: Sequence[CoreTrial]) -> CoreTrial:
    if all(trial.joules_per_token for trial in tried):
        return min(tried, key=lambda trial: trial.joules_per_token or 0)
    return max(tried, key=lambda trial: trial.decode_tokens_per_s)


def core_watts(tried: Sequence[CoreTrial], chosen: CoreTrial, idle_watts: float | None) -> float | None:
    """What one of the chosen cores adds, for a calibration."""
    if idle_watts is None:
        return None
    alike = [trial for trial in tried if set(trial.cores) <= set(chosen.cores)]
    costs = [(trial.power_w - idle_watts) / len(trial.cores) for trial in alike if trial.power_w]
    return round(statistics.fmean(costs), 2) if costs and min(costs) >= 0.01 else None


def _try(bundle: Bundle, settings: Settings, monitor: PowerMonitor | None, depth: int, seconds: float) -> CoreTrial:
    test = SpeedTest(load_executor(bundle, settings), monitor)
    test.warm_up()
    test.fill(depth)
    started = time.perf_counter()
    phase = test.decode_for(seconds)
    watts = phase.energy.joules / (time.perf_counter() - started) if phase.energy else None
    per_token = watts and round(watts / phase.tokens_per_s, 6)
    return CoreTrial(settings.cores, round(phase.tokens_per_s, 2), watts and round(watts, 3), per_token)
