"""Compiles a bundle's IR for a device, once."""

import os

from common.errors import DeviceError
from npu.bundle.reader import Bundle
from npu.executor import ExecutorOptions
from npu.openvino import ports
from npu.openvino.runtime import ov
from npu.openvino.storage.placement import KvPlacement

ACTIVATION_GROUP = 32  # activations become int8 in blocks as long as the weights'


def compile_bundle(bundle: Bundle, device: str, options: ExecutorOptions, placement: KvPlacement) -> ov.CompiledModel:
    core = ov.Core()
    _check_device(core, device)
    try:
        model = placement.adapt(core.read_model(bundle.file(ports.MODEL_FILE), bundle.file(ports.WEIGHTS_FILE)))
    except (RuntimeError, KeyError) as error:
        raise bundle.damaged(f"OpenVINO cannot read {ports.MODEL_FILE}") from error
    # Residuals of real models overflow f16, which Arm and GPUs would choose.
    config: dict[str, object] = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    if device == "CPU":
        config |= cpu_config(options)
    return core.compile_model(model, device, config)


def _check_device(core: ov.Core, device: str) -> None:
    if device == "CPU":  # listing the devices would load every plugin
        return
    usable = [name for name in core.available_devices if name.startswith(("CPU", "GPU"))]
    if not any(device in (name, name.partition(".")[0]) for name in usable):
        raise DeviceError(f"the openvino target cannot use device {device!r} here; choose from {', '.join(usable)}")


def cpu_config(options: ExecutorOptions) -> dict[str, object]:
    exact = options.kv == "f32"
    return {
        # The caller has confined the process to its cores: use them all, whatever their kind.
        "INFERENCE_NUM_THREADS": len(os.sched_getaffinity(0)),
        "ENABLE_CPU_PINNING": True,
        "ENABLE_HYPER_THREADING": True,
        "SCHEDULING_CORE_TYPE": "ANY_CORE",
        "KV_CACHE_PRECISION": options.kv,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0 if exact else ACTIVATION_GROUP,
    }
