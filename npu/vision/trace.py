"""Runs the encoder's pass over widths, to learn which weights it needs and which of them share an input."""

from collections.abc import Mapping

from npu.trace import Matmul, MatrixShape, ShapeTrace
from npu.vision.forward import Stage, stages
from npu.vision.spec import EncoderSpec


def trace_encoder(spec: EncoderSpec) -> ShapeTrace:
    tracer, width = _Tracer(spec), spec.patch_width
    every: list[Stage[int]] = stages(spec)
    for stage in every:
        width = stage(tracer, width)
    return tracer.found


class _Tracer:
    """A value is the size of its last axis."""

    def __init__(self, spec: EncoderSpec) -> None:
        self.found = ShapeTrace()
        self._spec = spec

    def positions(self) -> int:
        return self._spec.width

    def linears(self, x: int, weights: Mapping[str, int]) -> list[int]:
        self.found.matrices |= {name: MatrixShape(rows, x) for name, rows in weights.items()}
        self.found.matmuls.append(Matmul(tuple(weights), is_for_prompt=True))
        return list(weights.values())

    def rms_norm(self, x: int, weight: str | None, epsilon: float) -> int:
        if weight:
            self.found.vectors[weight] = x
        return x

    def layer_norm(self, x: int, weight: str, epsilon: float) -> int:
        return self.affine(x, weight)

    def affine(self, x: int, weight: str) -> int:
        self.found.vectors |= {weight: x, f"{weight}.bias": x}
        return x

    def add(self, a: int, b: int) -> int:
        return a

    def gelu(self, x: int, is_exact: bool) -> int:
        return x

    def gate(self, gate: int, x: int) -> int:
        return x

    def clamp(self, x: int, least: float, most: float) -> int:
        return x

    def split(self, x: int, heads: int, size: int) -> int:
        return size

    def rope(self, x: int) -> int:
        return x

    def attend(self, queries: int, keys: int, values: int, scale: float) -> int:
        assert self._spec.layers
        return self._spec.layers.heads * values

    def merge(self, x: int, count: int) -> int:
        return count * x

    def pool(self, x: int, count: int) -> int:
        return x
