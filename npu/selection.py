"""Opens a vendor's device only after its trial, and chooses between a device's paths by measuring them."""

import importlib
import logging
from collections.abc import Sequence
from dataclasses import replace

from common.errors import DeviceError
from npu.bundle.reader import Bundle
from npu.executor import Executor, ExecutorOptions
from npu.targets import open_executor, target_of
from npu.trial import Trial, try_once

log = logging.getLogger(__name__)
NEED_NO_TRIAL = ("cpu", "simulator")  # the simulator is a child process anyway


def paths_of(bundle: Bundle, options: ExecutorOptions) -> tuple[str, ...]:
    """The ways through a vendor's library that the options allow."""
    target = target_of(bundle)
    device = target.resolved(options.device, options.sysfs_root)
    if target.name == "cpu" or device.lower() in NEED_NO_TRIAL:
        return ()
    return target.paths if target.paths and device.upper() == target.device else (device,)


def every_path(bundle: Bundle, options: ExecutorOptions) -> tuple[str, ...]:
    """For a report. Where the devices would be chosen by measuring, each pairing is a path."""
    target, paths = target_of(bundle), paths_of(bundle, options)
    if target.system and [path.upper() for path in paths] == ["AUTO"]:
        return tuple(importlib.import_module(target.system).pairings(options.sysfs_root))
    return paths


def open_tried(bundle: Bundle, options: ExecutorOptions) -> Executor:
    """Raises DeviceError if the machine lacks the device. If it is there and fails, the CPU serves, with the cause."""
    paths = paths_of(bundle, options)
    if not paths:
        return open_executor(bundle, options)
    is_a_choice = len(paths) > 1
    trials = [try_once(bundle, options, path, with_golden=is_a_choice) for path in paths]
    if paths[0].upper() == "AUTO":  # nobody asked for the device that refused
        trials = [
            each.model_copy(update={"outcome": "failed"}) if each.outcome == "refused" else each for each in trials
        ]
    if all(trial.outcome == "refused" for trial in trials):
        raise DeviceError("; also, ".join(dict.fromkeys(trial.fault or "" for trial in trials)))
    if is_a_choice and fastest(trials):
        trials.append(try_once(bundle, options, "CPU", with_golden=False))
    best = fastest(trials)
    executor = open_executor(bundle, replace(options, device=best.device if best else "CPU"))
    faults = "; ".join(f"{trial.device}: {trial.fault}" for trial in trials if trial.outcome == "failed")
    if executor.device == "CPU" and faults and not executor.fault:
        executor.fault = faults
        log.warning("falling back to CPU, because of %s", faults)
    elif faults:
        log.warning("passing over %s", faults)
    if is_a_choice and best:
        speeds = (f"{each.device} {each.prefill_tokens_per_s:.0f}" for each in trials if each.outcome == "works")
        log.info("choosing %s; prefill in tokens a second: %s", best.device, ", ".join(speeds))
        executor.device = executor.device if executor.device == "CPU" else target_of(bundle).device
    return executor


def fastest(trials: Sequence[Trial]) -> Trial | None:
    """Of those that work, by prefill: that is what an NPU is for."""
    working = (trial for trial in trials if trial.outcome == "works")
    return max(working, key=lambda trial: trial.prefill_tokens_per_s or 0, default=None)
