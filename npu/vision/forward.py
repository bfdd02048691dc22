"""The encoder's forward pass, written once, as stages between which other work may run."""

import functools
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Generic, Protocol, TypeVar

from npu.vision.spec import EncoderSpec, Layers

Value = TypeVar("Value")
PATCH_EMBEDDING = "v.patch_embd"
STANDARDISATION = "v.std"
PATCH_NORM_EPSILON = 1e-5


class EncoderOperations(Protocol[Value]):
    """A value has one row per patch, and the patches of each token follow one another.

    Weights go by their GGUF names, without `.weight`. The bias of `name` is `name.bias`.
    """

    def positions(self) -> Value:
        """Each patch's position embedding."""

    def linears(self, x: Value, weights: Mapping[str, int]) -> list[Value]:
        """Projections of one value: each weight's name and rows. It adds any bias."""

    def rms_norm(self, x: Value, weight: str | None, epsilon: float) -> Value: ...

    def layer_norm(self, x: Value, weight: str, epsilon: float) -> Value: ...

    def affine(self, x: Value, weight: str) -> Value:
        """x * weight + bias."""

    def add(self, a: Value, b: Value) -> Value: ...

    def gelu(self, x: Value, is_exact: bool) -> Value:
        """By the error function, or else by tanh."""

    def gate(self, gate: Value, x: Value) -> Value:
        """gelu(gate) * x, by tanh."""

    def clamp(self, x: Value, least: float, most: float) -> Value: ...

    def split(self, x: Value, heads: int, size: int) -> Value: ...

    def rope(self, x: Value) -> Value:
        """Turns dimension m of each head with dimension m + size / 2."""

    def attend(self, queries: Value, keys: Value, values: Value, scale: float) -> Value:
        """Every patch sees every patch. It joins the heads."""

    def merge(self, x: Value, count: int) -> Value:
        """Each `count` rows become one, side by side."""

    def pool(self, x: Value, count: int) -> Value:
        """Each `count` rows become their mean."""


Stage = Callable[[EncoderOperations[Value], Value], Value]


def stages(spec: EncoderSpec) -> list[Stage[Value]]:
    """The first takes the patches' pixels, and the last gives the tokens' rows. Between them pass rows of `width`."""
    halves = [
        functools.partial(half, spec, spec.layers, index)
        for index in range(spec.layers.count if spec.layers else 0)
        for half in (_attention, _feed_forward)
        if spec.layers
    ]
    return [functools.partial(_embed, spec), *halves, functools.partial(_project, spec)]


def _embed(spec: EncoderSpec, ops: EncoderOperations[Value], pixels: Value) -> Value:
    def norm(x: Value, number: int) -> Value:
        return ops.layer_norm(x, f"v.patch_norm.{number}", PATCH_NORM_EPSILON) if spec.normalises_patches else x

    (x,) = ops.linears(norm(pixels, 1), {PATCH_EMBEDDING: spec.width})
    return norm(ops.add(norm(x, 2), ops.positions()), 3)


def _attention(spec: EncoderSpec, layers: Layers, index: int, ops: EncoderOperations[Value], x: Value) -> Value:
    block, heads, size = _Block(ops, spec, layers, index), layers.heads, layers.head_size
    projected = block.linears(block.norm(x, "ln1"), ["attn_q", "attn_k", "attn_v"], heads * size)
    queries, keys, values = (ops.split(each, heads, size) for each in projected)
    if layers.kind == "gemma":
        queries, keys = block.norm(queries, "attn_q_norm"), block.norm(keys, "attn_k_norm")
        values = ops.rms_norm(values, None, spec.norm_epsilon)
    if layers.rope_base:
        queries, keys = ops.rope(queries), ops.rope(keys)
    attended = ops.attend(queries, keys, values, 1 if layers.kind == "gemma" else size**-0.5)
    return block.add_result(x, attended, "attn_out", "attn_post_norm")


def _feed_forward(spec: EncoderSpec, layers: Layers, index: int, ops: EncoderOperations[Value], x: Value) -> Value:
    block = _Block(ops, spec, layers, index)
    normed = block.norm(x, "ln2")
    if layers.kind == "gemma":
        hidden = ops.gate(*block.linears(normed, ["ffn_gate", "ffn_up"], layers.feed_forward))
    else:
        hidden = ops.gelu(block.linears(normed, ["ffn_up"], layers.feed_forward)[0], is_exact=False)
    return block.add_result(x, hidden, "ffn_down", "ffn_post_norm")


def _project(spec: EncoderSpec, ops: EncoderOperations[Value], x: Value) -> Value:
    count = spec.merge**2
    if spec.projector == "pooled":
        x = ops.pool(x, count)
        x = ops.affine(x, STANDARDISATION) if spec.is_standardised else x
        # After its layers Gemma multiplies by sqrt(width), which overflows fp16. A smaller epsilon does the same.
        x = ops.rms_norm(x, None, spec.norm_epsilon / (spec.width if spec.layers else 1))
        return ops.linears(x, {"mm.input_projection": spec.output_width})[0]
    x = ops.merge(ops.layer_norm(x, "v.post_ln", spec.norm_epsilon), count)
    if spec.projector == "linear":
        return ops.linears(x, {"mm.model.fc": spec.output_width})[0]
    (hidden,) = ops.linears(x, {"mm.0": count * spec.width})
    return ops.linears(ops.gelu(hidden, is_exact=True), {"mm.2": spec.output_width})[0]


class _Block(Generic[Value]):
    """Weights go by their names within the layer."""

    def __init__(self, ops: EncoderOperations[Value], spec: EncoderSpec, layers: Layers, index: int) -> None:
        self._ops, self._spec, self._layers, self._prefix = ops, spec, layers, f"v.blk.{index}."

    def norm(self, x: Value, weight: str) -> Value:
        norm = self._ops.rms_norm if self._layers.kind == "gemma" else self._ops.layer_norm
        return norm(x, self._prefix + weight, self._spec.norm_epsilon)

    def linears(self, x: Value, weights: list[str], rows: int) -> list[Value]:
        """Matrices that clamp their input alike still share it."""
        ops, clamps, results = self._ops, self._layers.clamps, []
        names = [self._prefix + weight for weight in weights]
        for bounds, group in groupby(names, lambda name: clamps[name].input if name in clamps else None):
            shapes = dict.fromkeys(group, rows)
            for name, y in zip(shapes, ops.linears(ops.clamp(x, *bounds) if bounds else x, shapes), strict=True):
                results.append(ops.clamp(y, *clamps[name].output) if bounds else y)
        return results

    def add_result(self, x: Value, hidden: Value, projection: str, post_norm: str) -> Value:
        (result,) = self.linears(hidden, [projection], self._spec.width)
        return self._ops.add(x, self.norm(result, post_norm) if self._layers.kind == "gemma" else result)
