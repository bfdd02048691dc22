"""Chooses the devices for prefill and for decode: as the user names them, or by measuring on this machine."""

import contextlib
import hashlib
import logging
import time
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from common.errors import DeviceError, UserError
from npu.executor import ExecutorOptions
from npu.intel.device import THROUGH_PLUGIN, Device, device_failures
from npu.intel.graphs import Graphs, Slots
from npu.intel.shapes import PROMPT_TOKENS, input_shapes

log = logging.getLogger(__name__)
PHASES = {PROMPT_TOKENS: "prefill", 1: "decode"}  # by their graphs' tokens
TIMED_STEPS = 3
NPU_ALLOWANCE = 1.2  # the NPU draws the least power, so another device must beat it by this factor


class Measurements(BaseModel):
    """The seconds that a step took, by phase and device. They are kept so that each start makes the same choice."""

    version: Literal[1] = 1
    seconds: dict[str, dict[str, float]]


def choose_devices(graphs: Graphs, options: ExecutorOptions, slots: Slots) -> dict[int, Device]:
    """By the number of tokens in a step. Steps are measured with `slots`."""
    names = [name.strip() for name in (options.device or "NPU").split("+")]
    if len(names) > len(PHASES) or not all(names):
        raise UserError(f"{options.device!r} is not a device; write one, or two as PREFILL+DECODE, such as NPU+CPU")
    first, last = Device(names[0], graphs, options), Device(names[-1], graphs, options)
    mode = options.mode or ("eco" if first.name == THROUGH_PLUGIN else "fast")
    if len(names) > 1 or not first.is_npu or mode == "eco":
        return dict(zip(PHASES, (first, last), strict=True))
    devices = {device.name: device for device in (first, *first.rivals())}
    seconds = _measurements(list(devices.values()), graphs, options, slots).seconds
    chosen = {}
    for tokens, phase in PHASES.items():
        costs = {name: taken / (NPU_ALLOWANCE if name == first.name else 1) for name, taken in seconds[phase].items()}
        chosen[tokens] = devices[min(costs, key=costs.__getitem__)]
        speeds = ", ".join(f"{name} {tokens / taken:.1f}" for name, taken in seconds[phase].items())
        log.info("%s runs on %s (tokens a second: %s)", phase, chosen[tokens].name, speeds)
    return chosen


def _measurements(devices: list[Device], graphs: Graphs, options: ExecutorOptions, slots: Slots) -> Measurements:
    setup = (graphs.bundle.identity, graphs.kv, len(options.worker_cores), [(d.name, d.driver) for d in devices])
    name = f"speeds-{hashlib.sha256(repr(setup).encode()).hexdigest()[:16]}.json"
    path = Path(options.cache_dir, name) if options.cache_dir else None
    if path:
        with contextlib.suppress(OSError, ValidationError):
            saved = Measurements.model_validate_json(path.read_bytes())
            known = {device.name for device in devices}
            if all(set() < saved.seconds.get(phase, {}).keys() <= known for phase in PHASES.values()):
                return saved
    measured = Measurements(seconds={phase: {} for phase in PHASES.values()})
    for device in devices:
        for tokens, phase in PHASES.items():
            try:
                measured.seconds[phase][device.name] = step_seconds(device, graphs, tokens, slots)
            except DeviceError as error:
                if device.is_npu:  # so that the daemon falls back, and says why
                    raise
                log.warning("%s is passed over for %s: %s", device.name, phase, error)
    if path:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(measured.model_dump_json())
    return measured


def step_seconds(device: Device, graphs: Graphs, tokens: int, slots: Slots) -> float:
    """The best of a few steps after the first. A step's time does not depend on its inputs' values."""
    request, shapes = device.compile(tokens, slots), input_shapes(graphs.bundle.manifest.spec, tokens, slots)
    inputs = {
        port.any_name: np.zeros(shapes.get(port.any_name) or port.shape, port.element_type.to_dtype())
        for port in request.model_inputs
    }
    times = []
    with device_failures(device.name):
        for _ in range(1 + TIMED_STEPS):
            start = time.perf_counter()
            request.infer(inputs, share_inputs=True, share_outputs=True)
            times.append(time.perf_counter() - start)
    return min(times[1:])
