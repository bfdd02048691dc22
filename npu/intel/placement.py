"""Which weights the NPU and the GPU hold. Prefill takes only the layers that a whole prompt passes through."""

from collections.abc import Sequence

from npu.bundle.manifest import Offload
from npu.sharing import NpuShare, NpuUse
from npu.spec import ModelSpec

RUNTIME_BYTES = 300_000_000  # an estimate, for OpenVINO and a driver


def share(spec: ModelSpec, offloads: Sequence[Offload], use: NpuUse) -> NpuShare:
    """Where the devices are chosen by measuring, this is for the likeliest: the NPU prefills, and the CPU decodes."""
    names = [name.strip().upper() for name in (use.device or "AUTO").split("+")]
    is_measured = len(names) == 1 and names[0] in ("AUTO", "NPU") and use.mode == "fast"
    prefill, decode = names[0], "CPU" if is_measured else names[-1]
    for_prompt = [each for each in offloads if each.is_for_prompt and prefill != "CPU"]
    for_decode = list(offloads) if decode != "CPU" else []
    is_one_copy = prefill == decode and not prefill.startswith("GPU")  # the NPU's graphs share theirs
    held = for_decode if is_one_copy else for_prompt + for_decode
    if not held:
        return NpuShare()
    return NpuShare(
        offloads=tuple(dict.fromkeys(held)),
        device_bytes=RUNTIME_BYTES + sum(each.device_bytes for each in held),
        unread_bytes=sum(each.host_bytes for each in offloads) if for_prompt and for_decode else 0,
        copies_kv=True,
    )
