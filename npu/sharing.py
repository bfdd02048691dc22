"""How an accelerator and the CPU share a model's weights. Each target that has one works it out in its `placement`."""

from dataclasses import dataclass

from npu.bundle.manifest import Offload
from npu.bundle.reader import Bundle
from npu.executor import MAX_NPU_DOMAINS, Mode
from npu.trace import trace


@dataclass(frozen=True)
class NpuUse:
    """What the settings and the machine allow."""

    mode: Mode = "fast"
    device: str | None = None
    memory: int | None = None  # the most bytes that a Rockchip NPU may add to the process's; None: no limit
    domains: int = MAX_NPU_DOMAINS


@dataclass(frozen=True)
class NpuShare:
    offloads: tuple[Offload, ...] = ()  # those that it holds, the most useful first
    device_bytes: int = 0
    unread_bytes: int = 0  # of the CPU's copy, which therefore need not be resident
    copies_kv: bool = False
    prefill_share: float = 0  # of a prompt's matmuls, by their size
    prefill_tokens_per_s: float | None = None  # an estimate for an RK3588


def check_offloads(bundle: Bundle) -> None:
    shapes = trace(bundle.manifest.spec).matrices if bundle.manifest.offloads else {}
    for offload in bundle.manifest.offloads:
        if not offload.weights or not shapes.keys() >= set(offload.weights):
            raise bundle.damaged(f"the model has no use for the offloaded {', '.join(offload.weights)}")
