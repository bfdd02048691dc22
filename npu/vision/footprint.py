"""The memory that a picture takes at the default budget. None of it is resident until one comes."""

from collections.abc import Sequence
from dataclasses import dataclass

from npu.bundle.manifest import Offload
from npu.targets import Target
from npu.vision.spec import ROW_CACHE_BYTES, EncoderSpec
from npu.vision.trace import trace_encoder

DECODED_BYTES = 60_000_000  # Pillow, and a 4K frame while it is scaled


@dataclass(frozen=True)
class EncoderSize:
    host_bytes: int = 0
    device_bytes: int = 0  # an accelerator's copy of the weights

    @classmethod
    def of(cls, spec: EncoderSpec, weight_bytes: int, target: Target, offloads: Sequence[Offload]) -> "EncoderSize":
        """`offloads` are the language model's, whose path the encoder takes."""
        working = 12 * spec.width + 3 * spec.layers.feed_forward if spec.layers else spec.patch_width
        scratch = 4 * spec.default_tokens * spec.merge**2 * (spec.patch_width + working)
        weights = sum(shape.rows * shape.columns for shape in trace_encoder(spec).matrices.values())
        is_int8 = "matmul" in target.paths and not any(offload.graph_bytes for offload in offloads)
        return cls(
            int(weight_bytes * target.weight_copies) + scratch + ROW_CACHE_BYTES + DECODED_BYTES,
            weights * (1 if is_int8 else 2) if target.placement else 0,
        )

    def on(self, device: str | None) -> int:
        return self.host_bytes + (0 if (device or "").upper() == "CPU" else self.device_bytes)
