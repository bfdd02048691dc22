"""Chooses the devices for prefill and for decode: as the user names them, or by measuring on this machine."""

import contextlib
import hashlib
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveFloat, ValidationError

from common.errors import DeviceError, UserError
from npu.executor import ExecutorOptions
from npu.intel import system
from npu.intel.device import THROUGH_PLUGIN, Device, gpu_names
from npu.intel.graphs import Graphs
from npu.intel.shapes import PHASES, PROMPT_TOKENS

log = logging.getLogger(__name__)
TIMED_STEPS = 3
NPU_ALLOWANCE = 1.2  # the NPU draws the least power, so another device must beat it by this factor
LEAST_RUN = 16  # an estimate of the tokens from which a padded graph overtakes the kernels


class OurKernels:
    name, driver, is_npu = "CPU", None, False


Processor = Device | OurKernels
ReadyToTime = Callable[[str, Processor], Callable[[], object]]  # compiles a phase for a device, and returns one step


@dataclass(frozen=True)
class Pairing:
    by_phase: dict[str, Processor]
    is_named_pair: bool = False
    least_run: int = LEAST_RUN
    fault: str | None = None  # why the NPU has no part

    @property
    def uses_npu(self) -> bool:
        return any(device.is_npu for device in self.by_phase.values())

    @property
    def name(self) -> str:
        """Unless both were named, the NPU stands for any choice in which it has a part."""
        names = [each.name for each in self.by_phase.values() if self.is_named_pair or each.is_npu == self.uses_npu]
        return "+".join(names if self.is_named_pair and self.driver else dict.fromkeys(names))

    @property
    def driver(self) -> str | None:
        prefill, decode = self.by_phase.values()
        if prefill.name == decode.name:
            return prefill.driver
        drivers = "; ".join(device.driver for device in (prefill, decode) if device.driver)
        return f"prefill on {prefill.name}, decode on {decode.name}; {drivers}"


class MeasuredSpeeds(BaseModel):
    """The seconds that a step took, by phase and device. They are kept so that each start makes the same choice."""

    version: Literal[1] = 1
    seconds: dict[str, dict[str, PositiveFloat]]


def choose_devices(graphs: Graphs, options: ExecutorOptions, ready_to_time: ReadyToTime) -> Pairing:
    def opened(name: str) -> Processor:
        return OurKernels() if name.upper() == "CPU" and graphs.has_kernels else Device(name, graphs, options)

    names = [name.strip() for name in (options.device or "NPU").split("+")]
    if len(names) > len(PHASES) or not all(names):
        raise UserError(f"{options.device!r} is not a device; write one, or two as PREFILL+DECODE, such as NPU+CPU")
    is_auto = [name.upper() for name in names] == [system.AUTO]
    if is_auto and (fault := system.npu_fault(options.sysfs_root)) is not None:
        return replace(_fastest([*map(opened, ("CPU", *gpu_names()))], graphs, options, ready_to_time), fault=fault)
    if is_auto:
        names = ["NPU" if system.has_npu(options.sysfs_root) else "CPU"]
    first, last = opened(names[0]), opened(names[-1])
    mode = options.mode or ("eco" if first.name == THROUGH_PLUGIN else "fast")
    if len(names) > 1 or (mode == "eco" if first.is_npu else not is_auto):
        return Pairing(dict(zip(PHASES, (first, last), strict=True)), is_named_pair=len(names) > 1)
    rivals = [opened(name) for name in ("CPU", *gpu_names()) if name != first.name]
    return _fastest([first, *rivals], graphs, options, ready_to_time)


def _fastest(devices: list[Processor], graphs: Graphs, options: ExecutorOptions, ready_to_time: ReadyToTime) -> Pairing:
    seconds, chosen = _measurements(devices, graphs, options, ready_to_time).seconds, {}
    for phase, tokens in PHASES.items():
        costs = {d: seconds[phase].get(d.name, math.inf) / (NPU_ALLOWANCE if d.is_npu else 1) for d in devices}
        chosen[phase] = min(costs, key=costs.__getitem__)
        speeds = ", ".join(f"{name} {tokens / taken:.1f}" for name, taken in seconds[phase].items())
        log.info("%s runs on %s (tokens a second: %s)", phase, chosen[phase].name, speeds)
    prefill = seconds["prefill"]
    even_at = PROMPT_TOKENS * prefill[chosen["prefill"].name] / NPU_ALLOWANCE / prefill.get("CPU", math.inf)
    return Pairing(chosen, least_run=min(max(2, round(even_at)), PROMPT_TOKENS - 1))


def _measurements(
    devices: list[Processor], graphs: Graphs, options: ExecutorOptions, ready_to_time: ReadyToTime
) -> MeasuredSpeeds:
    setup = (graphs.bundle.identity, options.kv, len(options.worker_cores), [(d.name, d.driver) for d in devices])
    name = f"speeds-{hashlib.sha256(repr(setup).encode()).hexdigest()[:16]}.json"
    path = Path(options.cache_dir, name) if options.cache_dir else None
    if path:
        with contextlib.suppress(OSError, ValidationError):
            saved = MeasuredSpeeds.model_validate_json(path.read_bytes())
            known = {device.name for device in devices}
            if all(set() < saved.seconds.get(phase, {}).keys() <= known for phase in PHASES):
                return saved
    measured = MeasuredSpeeds(seconds={phase: {} for phase in PHASES})
    for device in devices:
        for phase in PHASES:
            try:
                measured.seconds[phase][device.name] = step_seconds(ready_to_time(phase, device))
            except DeviceError as error:
                if device.is_npu:  # so that the daemon falls back, and says why
                    raise
                log.warning("%s is passed over for %s: %s", device.name, phase, error)
    if path:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(measured.model_dump_json())
    return measured


def step_seconds(step: Callable[[], object]) -> float:
    """The best of a few steps after the first."""
    times = []
    for _ in range(1 + TIMED_STEPS):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return min(times[1:])
