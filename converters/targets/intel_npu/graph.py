"""The forward pass as a graph without state. The cache is an input, and what a step adds to it is an output.

No constant depends on the number of tokens or slots, so the graph can be given any static shape.
"""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from converters.reading.weights import Weights
from converters.targets.intel_npu.delta import Triangles, delta_chunk
from converters.targets.intel_npu.weights import NpuWeightStore
from converters.targets.openvino.nodes import join_heads, regroup, scalar, split_heads, times
from converters.targets.openvino.operations import ScaledOperations, gain_of
from converters.targets.openvino.recurrent import convolution, for_each_value_head, split_qkv
from converters.targets.openvino.scaled import Scaled, nearest_power, root_mean_square, unit_for
from npu.forward import DECAY_BIAS, DECAY_RATES, EXPERT_MATRICES, L2_EPSILON, Gating, forward
from npu.intel import shapes
from npu.openvino import ports
from npu.openvino.runtime import opset, ov
from npu.spec import DeltaRule, ModelSpec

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
    results = [opset.result(node) for node in outputs.values()]
    model = ov.Model(results, list(graph.inputs.values()), spec.architecture)
    for layer, unit in graph.expert_units.items():
        model.set_rt_info(unit, shapes.expert_ports(layer).result)
    return model


class _Graph(ScaledOperations):
    wanted_rows = 1

    def __init__(self, spec: ModelSpec, weights: Weights, store: NpuWeightStore, group: int) -> None:
        super().__init__(spec, weights)
        self.outputs: dict[str, ov.Node] = {}
        self.expert_units: dict[int, float] = {}  # of their results, by layer
        self._store = store
        self._group = group
        self._caches: dict[int, list[Scaled]] = {}

    def linear(self, x: Scaled, weight: str) -> Scaled:
        matrix = self._weights.matrices[weight]
        gain = gain_of(matrix)
        factor = nearest_power(gain)
        y = self._store.multiply_scaled(x.node, matrix, 1 / factor, self._group)
        return self._with_bias(Scaled(y, x.unit * factor, x.typical * gain), matrix)

    def linears(self, x: Scaled, weights: Mapping[str, int]) -> list[Scaled]:
        return [self.linear(x, weight) for weight in weights]

    def experts(self, x: Scaled, scores: Scaled, layer: int) -> Scaled:
        """The kernels run them, between two parts of the graph."""
        names = shapes.expert_ports(layer)
        self.outputs |= {names.input: x.in_unit(1), names.scores: scores.in_unit(1)}
        gains = (gain_of(self._weights.matrices[f"blk.{layer}.{name}"]) for name in EXPERT_MATRICES)
        typical = x.typical**2 * math.prod(gains) / 2
        unit = self.expert_units[layer] = unit_for(typical)
        return Scaled(self._input(names.result, [1, -1, self._spec.width], ov.Type.f32), unit, typical)

    def store(self, layer: int, keys: Scaled, values: Scaled) -> None:
        attention = self._spec.all_layers[layer].attention
        self._caches[layer] = []
        for name, new in zip(ports.states(layer), map(self.at_true_size, (keys, values)), strict=True):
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
        attended = join_heads(regroup(mixed, attention.heads), attention.heads * attention.head_size)
        return self._centred(values.holding(attended))

    def convolve(self, layer: int, x: Scaled, weight: str, then_silu: bool) -> Scaled:
        taps, name = self._weights.vectors[weight], ports.recurrent_states(layer)[0]
        extended = opset.concat([self._input(name, [1, len(taps) - 1, taps.shape[1]], ov.Type.f32), x.in_unit(1)], 1)
        last_real_rows = self._input(shapes.history_rows(len(taps)), [len(taps) - 1], ov.Type.i32)
        self.outputs[shapes.new_entries(name)] = opset.gather(extended, last_real_rows, 1)
        typical = x.typical * root_mean_square(taps) * math.sqrt(len(taps))
        y = Scaled(convolution(extended, taps / np.float32(unit_for(typical))), unit_for(typical), typical)
        return self._activated(y, "silu") if then_silu else y

    def delta_rule(self, layer: int, qkv: Scaled, beta: Scaled, alpha: Scaled) -> Scaled:
        rule, name = self._spec.recurrent_layers[layer], ports.recurrent_states(layer)[1]
        assert isinstance(rule, DeltaRule)
        size, is_real = rule.head_size, self._input(shapes.IS_REAL, [1, 1, -1, 1], ov.Type.f32)
        *keys, value = split_qkv(qkv.node, rule)
        query, key = (self._unit_rms(qkv.holding(x), L2_EPSILON / size) for x in keys)  # their length is sqrt(size)
        query, key = (for_each_value_head(x, rule) for x in (query, times(key, size**-0.5)))
        log_decay, share = (
            opset.multiply(split_heads(x, rule.value_heads, 1), is_real)
            for x in (self._log_decay(layer, alpha), self._activated(beta, "sigmoid").node)
        )
        matrix = self._input(name, [1, *rule.state_shapes[1]], ov.Type.f32)
        chunk = delta_chunk(query, key, qkv.holding(value).in_unit(1), log_decay, share, matrix, self._triangles)
        chunk.inverse.set_friendly_name(f"{shapes.INVERSE_NODES}{layer}")
        self.outputs |= {shapes.new_entries(name): chunk.increment, shapes.log_decay(layer): chunk.log_decay}
        return Scaled(join_heads(chunk.results, rule.value_heads * size), 1 / size, qkv.typical / size)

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

    def _unit_rms(self, x: Scaled, epsilon: float) -> ov.Node:
        """Each row is first divided by its largest element, so no square overflows."""
        floor = scalar(max(math.sqrt(epsilon) / abs(x.unit), SMALLEST_NORMAL))
        peak = opset.maximum(opset.reduce_max(opset.absolute(x.node), [-1], True), floor)
        shrunk, epsilon_root = opset.divide(x.node, peak), opset.divide(floor, peak)
        mean = opset.reduce_mean(opset.multiply(shrunk, shrunk), [-1], True)
        return opset.divide(shrunk, opset.sqrt(opset.add(mean, opset.multiply(epsilon_root, epsilon_root))))

    def _activated(self, x: Scaled, activation: Gating) -> Scaled:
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
