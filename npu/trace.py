"""Runs the forward pass over shapes, to learn which weights a model needs and how it uses them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from npu.forward import (
    DECAY_BIAS,
    DECAY_RATES,
    EXPERT_MATRICES,
    EXPERT_SCALES,
    EXPERT_SELECTION_BIAS,
    HIDDEN_INPUT,
    Gating,
    draft,
    forward,
)
from npu.spec import ModelSpec


class MatrixShape(NamedTuple):
    rows: int
    columns: int
    experts: int | None = None  # how many such matrices there are


class Rotation(NamedTuple):
    head_size: int
    rope_size: int


class Matmul(NamedTuple):
    """Projections of one value."""

    weights: tuple[str, ...]
    is_for_prompt: bool  # else only tokens whose logits are wanted reach it


@dataclass
class ShapeTrace:
    tables: dict[str, int] = field(default_factory=dict)  # their widths
    matrices: dict[str, MatrixShape] = field(default_factory=dict)
    vectors: dict[str, int] = field(default_factory=dict)
    convolutions: dict[str, tuple[int, int]] = field(default_factory=dict)  # taps and channels
    matmuls: list[Matmul] = field(default_factory=list)
    rotated: dict[str, Rotation] = field(default_factory=dict)  # the matrices whose results RoPE turns
    routers: set[str] = field(default_factory=set)  # the matrices whose results choose experts


def trace(spec: ModelSpec) -> ShapeTrace:
    tracer = _Tracer(spec)
    if spec.drafter:
        draft(tracer, spec)
        del tracer.found.tables[HIDDEN_INPUT], tracer.found.matmuls[:]  # drafts stay on the host
    forward(tracer, spec)
    return tracer.found


@dataclass(frozen=True)
class _Shape:
    size: int
    parts: int = 1
    source: str = ""  # the matrix that last made it


class _Tracer:
    def __init__(self, spec: ModelSpec) -> None:
        self.found = ShapeTrace()
        self._spec = spec
        self._is_narrow = False

    def embed(self, table: str, width: int) -> _Shape:
        self.found.tables[table] = width
        return _Shape(width)

    def linears(self, x: _Shape, weights: Mapping[str, int]) -> list[_Shape]:
        self.found.matrices |= {name: MatrixShape(rows, x.size) for name, rows in weights.items()}
        self.found.matmuls.append(Matmul(tuple(weights), not self._is_narrow))
        return [_Shape(rows, source=name) for name, rows in weights.items()]

    def experts(self, x: _Shape, scores: _Shape, layer: int) -> _Shape:
        block, experts = f"blk.{layer}.", self._spec.all_layers[layer].experts
        assert experts
        inward, outward = (
            MatrixShape(experts.size, x.size, experts.count),
            MatrixShape(x.size, experts.size, experts.count),
        )
        for name, shape in zip(EXPERT_MATRICES, (inward, inward, outward), strict=True):
            self.found.matrices[block + name] = shape
        if experts.has_scales:
            self.found.vectors[block + EXPERT_SCALES] = experts.count
        if experts.has_selection_bias:
            self.found.vectors[block + EXPERT_SELECTION_BIAS] = experts.count
        self.found.routers.add(scores.source)
        return x

    def norm(self, x: _Shape, weight: str | None) -> _Shape:
        if weight:
            self.found.vectors[weight] = x.size
        return x

    def add(self, a: _Shape, b: _Shape) -> _Shape:
        return a

    def scale(self, x: _Shape, factor: float) -> _Shape:
        return x

    def softcap(self, x: _Shape, limit: float) -> _Shape:
        return x

    def gate(self, gate: _Shape, x: _Shape, activation: Gating) -> _Shape:
        return x

    def split(self, x: _Shape, parts: int, size: int) -> _Shape:
        return replace(x, parts=parts, size=size)

    def join(self, x: _Shape) -> _Shape:
        return _Shape(x.parts * x.size)

    def part(self, x: _Shape, index: int) -> _Shape:
        return _Shape(x.size)

    def rope(self, x: _Shape, rope: int) -> _Shape:
        self.found.rotated[x.source] = Rotation(x.size, self._spec.ropes[rope].size)
        return x

    def store(self, layer: int, keys: _Shape, values: _Shape) -> None:
        pass

    def attend(self, layer: int, queries: _Shape) -> _Shape:
        return self.join(queries)

    def convolve(self, layer: int, x: _Shape, weight: str, then_silu: bool) -> _Shape:
        self.found.convolutions[weight] = self._spec.recurrent_layers[layer].taps, x.size
        return x

    def delta_rule(self, layer: int, qkv: _Shape, beta: _Shape, alpha: _Shape) -> _Shape:
        self.found.vectors |= {f"blk.{layer}.{name}": alpha.size for name in (DECAY_RATES, DECAY_BIAS)}
        heads, _, size = self._spec.recurrent_layers[layer].state_shapes[1]
        return _Shape(heads * size)

    def select_rows(self, values: list[_Shape]) -> list[_Shape]:
        self._is_narrow = True
        return values
