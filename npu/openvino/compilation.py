"""Compiles a bundle's IR for a device, once."""

import os

from common.errors import DeviceError
from npu.bundle.reader import Bundle
from npu.executor import ExecutorOptions
from npu.openvino import ports
from npu.openvino.mapping import WeightsMapping
from npu.openvino.rewriting import fuse_attention, join_fine_groups, keep_floats_narrow, round_stray_floats
from npu.openvino.runtime import ov
from npu.openvino.storage.placement import KvPlacement

ACTIVATION_GROUP = 32  # activations become int8 in blocks as long as the weights'
GPU_RUNTIME = "; a GPU needs Intel's compute runtime, the package intel-opencl-icd (see `edgellm doctor`)"


def compile_bundle(
    bundle: Bundle, weights: WeightsMapping, device: str, options: ExecutorOptions, placement: KvPlacement
) -> ov.CompiledModel:
    core = ov.Core()
    check_device(core, device)
    try:
        model = placement.adapt(core.read_model(bundle.file(ports.MODEL_FILE).read_bytes(), weights.tensor))
    except (RuntimeError, KeyError) as error:
        raise bundle.damaged(f"OpenVINO cannot read {ports.MODEL_FILE}") from error
    config: dict[str, object] = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    if device == "CPU":
        config |= cpu_config(options)
        if options.kv != "f32":
            round_stray_floats(model)
            join_fine_groups(model)
        keep_floats_narrow(model)
    elif options.kv != "f32":
        fuse_attention(model)
        if model.has_rt_info(ports.IS_SAFE_IN_F16):  # the residuals of real models overflow it, unless they are scaled
            config["INFERENCE_PRECISION_HINT"] = "f16"
    return core.compile_model(model, device, config)


def check_device(core: ov.Core, device: str) -> None:
    if device == "CPU":  # listing the devices would load every plugin
        return
    usable = [name for name in core.available_devices if name.startswith(("CPU", "GPU"))]
    if not any(device in (name, name.partition(".")[0]) for name in usable):
        choices = ", ".join(usable) + GPU_RUNTIME * device.startswith("GPU")
        raise DeviceError(f"the openvino target cannot use device {device!r} here; choose from {choices}")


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
