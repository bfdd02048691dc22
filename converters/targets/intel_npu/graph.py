"""The forward pass as a graph without state. The cache is an input, and what a step adds to it is an output.

No constant depends on the number of tokens or slots, so the graph can be given any static shape.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from converters.reading.header import Tensor
from converters.reading.model_file import decode
from converters.reading.weights import Weights
from converters.targets.intel_npu.delta import Triangles, delta_chunk
from converters.targets.intel_npu.scaled import Scaled, nearest_power, root_mean_square, unit_for
from converters.targets.intel_npu.weights import NpuWeightStore
from converters.targets.openvino.nodes import (
    join_heads,
    joined_width,
    named_input,
    regroup,
    rotate,
    scalar,
    split_heads,
    times,
)
from converters.targets.openvino.recurrent import convolution, for_each_value_head, split_qkv
from npu.arrays import Indices
from npu.forward import DECAY_BIAS, DECAY_RATES, L2_EPSILON, Gating, forward
from npu.intel import shapes
from npu.openvino import ports
from npu.openvino.runtime import opset, ov
from npu.spec import DeltaRule, ModelSpec

SAMPLED_ROWS = 256
SMALLEST_NORMAL, LARGEST = 2.0**-14, 65504.0
SATURATION = 16.0  # past this, a sigmoid is 0 or 1
LEAST_LOG_DECAY = -32.0  # nothing survives it, and a chunk's sum stays in range
MOST_ALPHA = 1024.0
SIGMOID_TERMS = {"silu": (1.0, 0.0), "gelu": (1.5957691216, 1.5957691216 * 0.044715)}  # of g and of g cubed


def build_model(spec: ModelSpec, weights: Weights, store: NpuWeightStore, group: int) -> ov.Model:
    graph = _Graph(spec, weights, store, group)
    outputs = {ports.LOGITS: opset.reshape(forward(graph, spec).in_unit(1), [-1, spec.vocabulary_size], False)}
    outputs |= graph.outputs
    for name, node in outputs.items():
        node.output(0).set_names({name})
    return ov.Model([opset.result(node) for node in outputs.values()], list(graph.inputs.values()), spec.architecture)


class _Graph:
    def __init__(self, spec: ModelSpec, weights: Weights, store: NpuWeightStore, group: int) -> None:
        self.inputs: dict[str, ov.Node] = {}
        self.outputs: dict[str, ov.Node] = {}
        self._spec = spec
        self._weights = weights
        self._store = store
        self._group = group
        self._caches: dict[int, list[Scaled]] = {}
        # Inputs with a row for each token, which `narrow` replaces.
        self._masks = {window: self._rows_input(ports.mask(window), -1) for window in spec.windows}
        self._turns = {
            index: [self._rows_input(name, rope.size) for name in (ports.cos(index), ports.sin(index))]
            for index, rope in ports.turning_ropes(spec).items()
        }

    def embed(self, table: str, width: int) -> Scaled:
        tensor = self._weights.tables[table]
        rows = opset.unsqueeze(self._input(table, [-1, width], ov.Type.f32), 0)
        return _centred(Scaled(rows, 1, _typical_weight(tensor, np.arange(len(tensor.data)))))

    def linear(self, x: Scaled, weight: str) -> Scaled:
        matrix = self._weights.matrices[weight]
        gain = _typical_weight(matrix.tensor, matrix.rows) * math.sqrt(matrix.shape[1])
        factor = nearest_power(gain)
        y = Scaled(
            self._store.multiply_scaled(x.node, matrix, 1 / factor, self._group), x.unit * factor, x.typical * gain
        )
        if matrix.bias is None:
            return y
        typical = root_mean_square(matrix.bias)
        bias = opset.constant((matrix.bias / np.float32(unit_for(typical))).reshape(1, 1, -1))
        return self.add(y, Scaled(bias, unit_for(typical), typical))

    def linears(self, x: Scaled, weights: Mapping[str, int]) -> list[Scaled]:
        return [self.linear(x, weight) for weight in weights]

    def experts(self, x: Scaled, scores: Scaled, layer: int) -> Scaled:
        raise NotImplementedError("the converter refuses experts for this target")

    def norm(self, x: Scaled, weight: str | None) -> Scaled:
        normed = _unit_rms(x, self._spec.norm_epsilon)
        gains = self._weights.vectors[weight] if weight else np.ones(1, np.float32)
        typical = root_mean_square(gains)
        unit = unit_for(typical)
        return Scaled(opset.multiply(normed, gains * np.float32(math.copysign(1 / unit, x.unit))), unit, typical)

    def add(self, a: Scaled, b: Scaled) -> Scaled:
        typical = math.hypot(a.typical, b.typical)
        unit = unit_for(typical)
        return Scaled(opset.add(a.in_unit(unit), b.in_unit(unit)), unit, typical)

    def scale(self, x: Scaled, factor: float) -> Scaled:
        if factor == 0:
            return x.holding(times(x.node, 0))
        return replace(x, unit=x.unit * factor, typical=x.typical * abs(factor))

    def softcap(self, x: Scaled, limit: float) -> Scaled:
        return Scaled(opset.tanh(x.in_unit(limit)), limit, min(x.typical, limit))

    def gate(self, gate: Scaled, x: Scaled, activation: Gating) -> Scaled:
        gate = _activated(gate, activation)
        return _centred(Scaled(opset.multiply(gate.node, x.node), gate.unit * x.unit, gate.typical * x.typical))

    def split(self, x: Scaled, parts: int, size: int) -> Scaled:
        return x.holding(split_heads(x.node, parts, size))

    def join(self, x: Scaled) -> Scaled:
        return x.holding(join_heads(x.node, joined_width(x.node)))

    def part(self, x: Scaled, index: int) -> Scaled:
        return x.holding(opset.gather(x.node, index, 1))

    def rope(self, x: Scaled, rope: int) -> Scaled:
        if rope not in self._turns:
            return x
        return x.holding(rotate(x.node, self._spec.ropes[rope].size, *self._turns[rope]))

    def store(self, layer: int, keys: Scaled, values: Scaled) -> None:
        attention = self._spec.layers[layer].attention
        self._caches[layer] = []
        for name, new in zip(ports.states(layer), (keys, values), strict=True):
            past = self._input(name, [1, attention.kv_heads, -1, attention.head_size], ov.Type.f32)
            self.outputs[shapes.new_entries(name)] = new.node
            self._caches[layer].append(new.holding(opset.concat([past, new.node], 2)))

    def attend(self, layer: int, queries: Scaled) -> Scaled:
        """A mask has a column for each slot of the cache, then one for each new token."""
        attention = self._spec.layers[layer].attention
        keys, values = self._caches[attention.kv_layer]
        raw = opset.matmul(regroup(queries.node, attention.kv_heads), keys.node, False, True)
        scores = Scaled(raw, queries.unit * keys.unit * attention.scale, 1)
        if attention.softcap:
            scores = self.softcap(scores, attention.softcap)
        masked = opset.add(regroup(scores.in_unit(1), attention.heads), self._masks[attention.window])
        mixed = opset.matmul(regroup(opset.softmax(masked, 3), attention.kv_heads), values.node, False, False)
        return values.holding(join_heads(regroup(mixed, attention.heads), attention.heads * attention.head_size))

    def convolve(self, layer: int, x: Scaled, weight: str, then_silu: bool) -> Scaled:
        taps, name = self._weights.vectors[weight], ports.recurrent_states(layer)[0]
        extended = opset.concat([self._input(name, [1, len(taps) - 1, taps.shape[1]], ov.Type.f32), x.node], 1)
        last_real_rows = self._input(shapes.history_rows(len(taps)), [len(taps) - 1], ov.Type.i32)
        self.outputs[shapes.new_entries(name)] = opset.gather(extended, last_real_rows, 1)
        gain = root_mean_square(taps) * math.sqrt(len(taps))
        factor = nearest_power(gain)
        y = Scaled(convolution(extended, taps / np.float32(factor)), x.unit * factor, x.typical * gain)
        return _activated(y, "silu") if then_silu else y

    def delta_rule(self, layer: int, qkv: Scaled, beta: Scaled, alpha: Scaled) -> Scaled:
        """The matrix is held in the values' unit."""
        rule, name = self._spec.recurrent_layers[layer], ports.recurrent_states(layer)[1]
        assert isinstance(rule, DeltaRule)
        size, is_real = rule.head_size, self._input(shapes.IS_REAL, [1, 1, -1, 1], ov.Type.f32)
        *keys, value = split_qkv(qkv.node, rule)
        query, key = (_unit_rms(qkv.holding(x), L2_EPSILON / size) for x in keys)  # their length is sqrt(size)
        query, key = (for_each_value_head(x, rule) for x in (query, times(key, size**-0.5)))
        log_decay, share = (
            opset.multiply(split_heads(x, rule.value_heads, 1), is_real)
            for x in (self._log_decay(layer, alpha), _activated(beta, "sigmoid").node)
        )
        matrix = self._input(name, [1, *rule.state_shapes[1]], ov.Type.f32)
        chunk = delta_chunk(query, key, value, log_decay, share, matrix, self._triangles)
        chunk.inverse.set_friendly_name(f"{shapes.INVERSE_NODES}{layer}")
        self.outputs |= {shapes.new_entries(name): chunk.increment, shapes.log_decay(layer): chunk.log_decay}
        return Scaled(join_heads(chunk.results, rule.value_heads * size), qkv.unit / size, qkv.typical / size)

    def narrow(self, values: list[Scaled]) -> list[Scaled]:
        wanted = self._input(ports.WANTED_ROWS, [1], ov.Type.i32)

        def keep(x: ov.Node) -> ov.Node:
            return opset.gather(x, wanted, -2)

        self._masks = {window: keep(mask) for window, mask in self._masks.items()}
        self._turns = {index: [keep(x) for x in turns] for index, turns in self._turns.items()}
        return [x.holding(keep(x.node)) for x in values]

    def _log_decay(self, layer: int, alpha: Scaled) -> ov.Node:
        rates, bias = (self._weights.vectors[f"blk.{layer}.{name}"] for name in (DECAY_RATES, DECAY_BIAS))
        x = opset.add(_clamped(alpha, MOST_ALPHA), bias.reshape(1, 1, -1))
        softplus = opset.add(opset.relu(x), opset.softplus(times(opset.absolute(x), -1)))  # no exponential overflows
        most = np.minimum(LEAST_LOG_DECAY / np.minimum(rates, -SMALLEST_NORMAL), LARGEST).astype(np.float32)
        return opset.multiply(opset.minimum(softplus, most.reshape(1, 1, -1)), rates.reshape(1, 1, -1))

    @cached_property
    def _triangles(self) -> Triangles:
        names = (shapes.IDENTITY, shapes.EARLIER, shapes.CAUSAL, *shapes.CORNERS)
        identity, earlier, causal, *corners = (self._input(name, [1, 1, -1, -1], ov.Type.f32) for name in names)
        return Triangles(identity, earlier, causal, corners)

    def _rows_input(self, name: str, width: int) -> ov.Node:
        return opset.unsqueeze(self._input(name, [-1, width], ov.Type.f32), [0, 1])

    def _input(self, name: str, shape: list[int], element: ov.Type) -> ov.Node:
        if name not in self.inputs:
            self.inputs[name] = named_input(name, shape, element)
        return self.inputs[name]


def _unit_rms(x: Scaled, epsilon: float) -> ov.Node:
    """x / sqrt(mean square + epsilon). Each row is first divided by its largest element, so no square overflows."""
    floor = scalar(max(math.sqrt(epsilon) / abs(x.unit), SMALLEST_NORMAL))
    peak = opset.maximum(opset.reduce_max(opset.absolute(x.node), [-1], True), floor)
    shrunk, epsilon_root = opset.divide(x.node, peak), opset.divide(floor, peak)
    mean = opset.reduce_mean(opset.multiply(shrunk, shrunk), [-1], True)
    return opset.divide(shrunk, opset.sqrt(opset.add(mean, opset.multiply(epsilon_root, epsilon_root))))


def _activated(x: Scaled, activation: Gating) -> Scaled:
    """GELU and SiLU are g * sigmoid(a * g + b * g^3), and only the sigmoid needs g at its true size."""
    if activation == "identity":
        return x
    g = _clamped(x, SATURATION)
    if activation == "sigmoid":
        return Scaled(opset.sigmoid(g), 1, 0.5)
    linear, cubic = SIGMOID_TERMS[activation]
    inner = opset.multiply(g, opset.add(times(opset.multiply(g, g), cubic), scalar(linear))) if cubic else g
    return Scaled(opset.multiply(x.node, opset.sigmoid(inner)), x.unit, x.typical / 2)


def _clamped(x: Scaled, limit: float) -> ov.Node:
    """The value at its true size, within ±limit."""
    reach = min(limit / abs(x.unit), LARGEST)
    return x.holding(opset.maximum(opset.minimum(x.node, scalar(reach)), scalar(-reach))).in_unit(1)


def _centred(x: Scaled) -> Scaled:
    return Scaled(x.in_unit(unit_for(x.typical)), unit_for(x.typical), x.typical)


def _typical_weight(tensor: Tensor, rows: Indices) -> float:
    return root_mean_square(decode(tensor, tensor.data[rows[:: max(1, len(rows) // SAMPLED_ROWS)]]))
