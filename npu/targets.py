"""What each target can do, and where its executor is. No other runtime is imported."""

import importlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from common.errors import UserError
from npu.bundle.reader import Bundle
from npu.cpu.formats import BLOCK, FORMATS
from npu.executor import Executor, ExecutorOptions, KvType
from npu.spec import ModelSpec


@dataclass(frozen=True)
class Target:
    name: str
    executor: str  # module:callable
    weights_file: str
    encoder: str = "npu.cpu.encoder:CpuEncoder"  # for pictures
    kv_types: tuple[KvType, ...] = get_args(KvType)
    weight_copies: float = 1  # that are resident while it runs
    copies_experts: bool = False  # else they may stay on disk
    runtime_bytes: int = 0
    device: str = "CPU"  # the usual one
    paths: tuple[str, ...] = ()  # the ways to use that device, if there is a choice
    system: str | None = None  # the module whose `findings` look at that device
    placement: str | None = None  # the module whose `share` says which weights that device holds
    extra: str | None = None  # of the package, which installs its runtime

    def resolved(self, device: str | None, root: Path) -> str:
        """The device that a setting stands for on this machine. `auto` is the CPU where there is no other."""
        device = device or self.device
        if device.upper() == self.device == "AUTO" and self.system:
            return device if importlib.import_module(self.system).has_accelerator(root) else "CPU"
        return device

    def check_kv(self, kv: KvType, spec: ModelSpec) -> None:
        if kv not in self.kv_types:
            raise UserError(f"the {self.name} target has no {kv} KV cache; use --kv {' or '.join(self.kv_types)}")
        odd_sizes = [owner.head_size for owner in spec.kv_owners.values() if owner.head_size % BLOCK]
        if odd_sizes and not FORMATS[kv.upper()].is_float:
            raise UserError(f"{kv} KV needs heads of a multiple of {BLOCK}, not {odd_sizes[0]}; use --kv f16")


TARGETS = {
    target.name: target
    for target in (
        Target("cpu", "npu.cpu.executor:CpuExecutor", "weights.bin"),
        Target(
            "openvino",
            "npu.openvino.executor:OpenVinoExecutor",
            "model.bin",
            encoder="npu.openvino.encoder:OpenVinoEncoder",
            kv_types=("f16", "f32"),
            weight_copies=1.7,
            copies_experts=True,
            runtime_bytes=80_000_000,
            extra="openvino",
        ),
        Target(
            "rknn",
            "npu.rknn.executor:open_rknn",
            "weights.bin",
            encoder="npu.rknn.encoder:open_rknn_encoder",
            device="NPU",
            paths=("matmul", "graphs"),
            system="npu.rknn.system",
            placement="npu.rknn.placement",
            extra="rknn",
        ),
        Target(
            "intel-npu",
            "npu.intel.executor:IntelExecutor",
            "weights.bin",
            encoder="npu.intel.encoder:open_intel_encoder",
            device="AUTO",
            system="npu.intel.system",
            placement="npu.intel.placement",
            extra="openvino",
        ),
    )
}
INTEL_GRAPHS_ONLY = replace(
    TARGETS["intel-npu"],
    executor="npu.intel.graphs_only:GraphsOnlyExecutor",
    weights_file="model.bin",
    kv_types=("f16", "f32"),
    weight_copies=2,  # an estimate: the mapped file, and the driver's copy
    runtime_bytes=300_000_000,
    device="NPU",
    placement=None,
)


def target_of(bundle: Bundle) -> Target:
    name = bundle.manifest.target
    if name not in TARGETS:
        raise UserError(f"{bundle.folder} is for the target {name!r}; convert it again for {', '.join(TARGETS)}")
    is_graphs_only = name == INTEL_GRAPHS_ONLY.name and TARGETS[name].weights_file not in bundle.manifest.files
    return INTEL_GRAPHS_ONLY if is_graphs_only else TARGETS[name]


def open_executor(bundle: Bundle, options: ExecutorOptions) -> Executor:
    target = target_of(bundle)
    target.check_kv(options.kv, bundle.manifest.spec)
    module, _, name = target.executor.partition(":")
    executor: Executor = getattr(importlib.import_module(module), name)(bundle, options)
    return executor
