"""The forward pass as a list of the kernels' operations. Every size is checked here, since the kernels check none."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from npu.cpu import abi
from npu.cpu.abi import Kind
from npu.cpu.states import HostStates
from npu.cpu.storage import HostStorage
from npu.cpu.weights import MappedWeights
from npu.forward import (
    DECAY_BIAS,
    DECAY_RATES,
    EXPERT_MATRICES,
    EXPERT_SCALES,
    EXPERT_SELECTION_BIAS,
    L2_EPSILON,
    Gating,
)
from npu.spec import DeltaRule, ModelSpec


@dataclass(frozen=True)
class Value:
    """One row of `parts` vectors for each token, or for each wanted token."""

    number: int  # a split value shares its source's
    parts: int
    size: int
    is_narrow: bool = False

    @property
    def width(self) -> int:
        return self.parts * self.size


@dataclass
class Instruction:
    op: abi.Op  # complete but for the values' addresses
    inputs: list[Value]
    outputs: list[Value]
    detail: Any = None  # what `op.detail` points to
    weights: tuple[str, ...] = ()


@dataclass
class Lowering:
    spec: ModelSpec
    weights: MappedWeights
    storage: HostStorage
    states: HostStates
    instructions: list[Instruction] = field(default_factory=list)
    tables: dict[str, Value] = field(default_factory=dict)  # the inputs
    cos_sin: dict[int, Value] = field(default_factory=dict)
    _count: int = 0

    def embed(self, table: str, width: int) -> Value:
        return self.tables.setdefault(table, self._fresh(Value(0, 1, width)))

    def linears(self, x: Value, weights: Mapping[str, int]) -> list[Value]:
        matrices = (abi.TiledMatrix * len(weights))(*(self.weights.matrix(name, x.width) for name in weights))
        self._require([matrix.rows for matrix in matrices] == list(weights.values()))
        outputs = [self._fresh(replace(x, parts=1, size=matrix.rows)) for matrix in matrices]
        self._emit(Kind.LINEAR, [x], outputs, matrices, number=len(weights)).weights = tuple(weights)
        return outputs

    def experts(self, x: Value, scores: Value, layer: int) -> Value:
        block, experts = f"blk.{layer}.", self.spec.all_layers[layer].experts
        assert experts
        gate, up, down = (
            self.weights.matrix(block + name, columns, experts.count)
            for name, columns in zip(EXPERT_MATRICES, (x.size, x.size, experts.size), strict=True)
        )
        self._require(
            (gate.rows, up.rows, down.rows, scores.width) == (experts.size, experts.size, x.width, experts.count)
        )
        detail = abi.ExpertsOp(gate, up, down, count=experts.count, used=experts.used)
        detail.activation, detail.is_sigmoid = abi.ACTIVATIONS[experts.activation], experts.routing == "sigmoid"
        if experts.has_scales:
            detail.scales = self.weights.vector(block + EXPERT_SCALES, experts.count)
        if experts.has_selection_bias:
            detail.selection_bias = self.weights.vector(block + EXPERT_SELECTION_BIAS, experts.count)
        return self._like(Kind.EXPERTS, [x, scores], detail)

    def norm(self, x: Value, weight: str | None) -> Value:
        gains = self.weights.vector(weight, x.size) if weight else None
        return self._like(Kind.NORM, [x], b=gains, factor=self.spec.norm_epsilon)

    def add(self, a: Value, b: Value) -> Value:
        self._require(a.width == b.width)
        return self._like(Kind.ADD, [a, b])

    def scale(self, x: Value, factor: float) -> Value:
        return x if factor == 1 else self._like(Kind.SCALE, [x], factor=factor)

    def softcap(self, x: Value, limit: float) -> Value:
        return self._like(Kind.SOFTCAP, [x], factor=limit)

    def gate(self, gate: Value, x: Value, activation: Gating) -> Value:
        if (gate.width, activation) == (1, "sigmoid"):
            return self._like(Kind.ROW_GATE, [self.join(x), gate])
        self._require(gate.width == x.width)
        return self._like(Kind.GATE, [gate, x], number=abi.ACTIVATIONS[activation])

    def split(self, x: Value, parts: int, size: int) -> Value:
        self._require(x.width == parts * size)
        return replace(x, parts=parts, size=size)

    def join(self, x: Value) -> Value:
        return self.split(x, 1, x.width)

    def part(self, x: Value, index: int) -> Value:
        self._require(index < x.parts)
        return self._emit(Kind.PART, [x], [self._fresh(replace(x, parts=1))], number=index).outputs[0]

    def rope(self, x: Value, rope: int) -> Value:
        size = self.spec.ropes[rope].size
        cos_sin = self.cos_sin.setdefault(rope, self._fresh(Value(0, 1, size)))
        return self._like(Kind.ROPE, [x, cos_sin], number=size // 2)

    def store(self, layer: int, keys: Value, values: Value) -> None:
        self._emit(Kind.STORE, [keys, values], [], self.storage.describe(self.spec.all_layers[layer].attention))

    def attend(self, layer: int, queries: Value) -> Value:
        attended = self._like(Kind.ATTEND, [queries], self.storage.describe(self.spec.all_layers[layer].attention))
        return self.join(attended)

    def convolve(self, layer: int, x: Value, weight: str, then_silu: bool) -> Value:
        mixer = self.spec.recurrent_layers[layer]
        self._require((x.parts, x.size) == (1, mixer.channels))
        weights = self.weights.vector(weight, mixer.taps * mixer.channels)
        return self._like(
            Kind.CONVOLVE, [x], abi.Convolution(weights, self.states.history(layer), mixer.taps, then_silu)
        )

    def delta_rule(self, layer: int, qkv: Value, beta: Value, alpha: Value) -> Value:
        rule = self.spec.recurrent_layers[layer]
        assert isinstance(rule, DeltaRule)
        self._require((qkv.size, beta.width, alpha.width) == (rule.channels, rule.value_heads, rule.value_heads))
        detail = self.states.describe(layer)
        detail.decay_rates, detail.decay_bias = (
            self.weights.vector(f"blk.{layer}.{name}", rule.value_heads) for name in (DECAY_RATES, DECAY_BIAS)
        )
        result = self._fresh(replace(qkv, size=rule.value_heads * rule.head_size))
        return self._emit(Kind.DELTA_RULE, [qkv, beta, alpha], [result], detail, factor=L2_EPSILON).outputs[0]

    def select_rows(self, values: list[Value]) -> list[Value]:
        return [self._emit(Kind.NARROW, [x], [self._fresh(replace(x, is_narrow=True))]).outputs[0] for x in values]

    def _fresh(self, like: Value) -> Value:
        self._count += 1
        return replace(like, number=self._count)

    def _like(self, kind: Kind, inputs: list[Value], detail: Any = None, **fields: Any) -> Value:
        """An operation whose result has the shape of its first input."""
        return self._emit(kind, inputs, [self._fresh(inputs[0])], detail, **fields).outputs[0]

    def _emit(
        self, kind: Kind, inputs: list[Value], outputs: list[Value], detail: Any = None, **fields: Any
    ) -> Instruction:
        x, is_narrow = inputs[0], (outputs or inputs)[0].is_narrow
        op = abi.Op(kind=kind, parts=x.parts, size=x.size, is_narrow=is_narrow, **fields)
        if detail is not None:
            op.detail = ctypes.addressof(detail)
        self.instructions.append(Instruction(op, inputs, outputs, detail))
        return self.instructions[-1]

    def _require(self, sizes_agree: bool) -> None:
        if not sizes_agree:
            raise self.weights.damaged("its weights do not have the sizes that the manifest states")
