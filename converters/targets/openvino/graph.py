"""The forward pass's operations as OpenVINO nodes, with the cache in the graph's state."""

import math
from collections.abc import Callable, Mapping
from itertools import groupby

import numpy as np

from converters.reading.weights import Weights
from converters.targets.openvino.experts import mixture, route
from converters.targets.openvino.nodes import between, join_heads, regroup, scalar, silu, times
from converters.targets.openvino.operations import ScaledOperations, gain_of
from converters.targets.openvino.recurrent import convolution, delta_loop, for_each_value_head, split_qkv
from converters.targets.openvino.scaled import Scaled, nearest_power, root_mean_square, unit_for
from converters.targets.openvino.weights import WeightStore
from npu.forward import (
    DECAY_BIAS,
    DECAY_RATES,
    EXPERT_MATRICES,
    EXPERT_SCALES,
    EXPERT_SELECTION_BIAS,
    L2_EPSILON,
    Gating,
    forward,
)
from npu.openvino import ports
from npu.openvino.runtime import opset, ov
from npu.spec import Attention, DeltaRule, ModelSpec

# Each node costs the CPU time, so a value or a matrix of an ordinary size is left as it is.
ORDINARY_VALUES, ORDINARY_GAINS = (1 / 8, 2), (1 / 4, 4)
ACTIVATIONS: dict[Gating, Callable[[ov.Node], ov.Node]] = {
    "gelu": lambda x: opset.gelu(x, "tanh"),
    "silu": silu,
    "sigmoid": opset.sigmoid,
}


def build_model(spec: ModelSpec, weights: Weights, store: WeightStore) -> ov.Model:
    graph = _Graph(spec, weights, store)
    logits = opset.reshape(graph.at_true_size(forward(graph, spec)).node, [-1, spec.vocabulary_size], False)
    logits.output(0).set_names({ports.LOGITS})
    model = ov.Model([opset.result(logits)], graph.assignments, list(graph.inputs.values()), spec.architecture)
    model.set_rt_info(True, ports.IS_SAFE_IN_F16)
    return model


class _Graph(ScaledOperations):
    wanted_rows = -1

    def __init__(self, spec: ModelSpec, weights: Weights, store: WeightStore) -> None:
        super().__init__(spec, weights)
        self.assignments: list[ov.Node] = []
        self._store = store
        self._caches: dict[int, tuple[ov.Node, Scaled]] = {}

    def linears(self, x: Scaled, weights: Mapping[str, int]) -> list[Scaled]:
        """Neighbours of one type become one matmul, since each matmul has a fixed cost."""
        results = []
        matrices = (self._weights.matrices[weight] for weight in weights)
        for _, group in groupby(matrices, lambda matrix: matrix.tensor.type):
            stack = list(group)
            gains, sizes = [gain_of(matrix) for matrix in stack], [len(matrix.rows) for matrix in stack]
            factor = _factor_for(max(gains))
            y = self._store.multiply(x.node, stack, 1 / factor)
            parts = opset.variadic_split(y, 2, sizes).outputs() if len(stack) > 1 else [y]
            for matrix, gain, part in zip(stack, gains, parts, strict=True):
                results.append(self._with_bias(Scaled(part, x.unit * factor, x.typical * gain), matrix))
        return results

    def experts(self, x: Scaled, scores: Scaled, layer: int) -> Scaled:
        """No node may stand between the matmuls, so the matrices take all the scaling."""
        block, experts, vectors = f"blk.{layer}.", self._spec.layers[layer].experts, self._weights.vectors
        assert experts
        gate, up, down = (self._weights.matrices[block + name] for name in EXPERT_MATRICES)
        gated = (x.typical * gain_of(gate) / 2) * (x.typical * gain_of(up))
        typical = gated * gain_of(down)
        gated_unit, unit = self._unit_for(gated), self._unit_for(typical)
        factors = x.unit, x.unit / gated_unit, gated_unit / unit
        matrices = [self._store.stacked(*each) for each in zip((gate, up, down), factors, strict=True)]
        rows = opset.reshape(self._in_unit(scores, 1), [-1, experts.count], False)
        routing = route(experts, rows, vectors.get(block + EXPERT_SELECTION_BIAS), vectors.get(block + EXPERT_SCALES))
        return Scaled(mixture(x.node, rows, routing, matrices, ACTIVATIONS[experts.activation]), unit, typical)

    def store(self, layer: int, keys: Scaled, values: Scaled) -> None:
        attention = self._spec.layers[layer].attention
        entries = zip(ports.states(layer), (keys, values), strict=True)
        all_keys, all_values = (self._write_state(name, attention, self._in_unit(new, 1)) for name, new in entries)
        self._caches[layer] = all_keys, Scaled(all_values, 1, values.typical)

    def attend(self, layer: int, queries: Scaled) -> Scaled:
        attention = self._spec.layers[layer].attention
        keys, values = self._caches[attention.kv_layer]
        grouped = regroup(self._in_unit(queries, 1), attention.kv_heads)
        scores = opset.matmul(times(grouped, attention.scale), keys, False, True)
        if attention.softcap:
            scores = self._in_unit(self.softcap(Scaled(scores, 1, 1), attention.softcap), 1)
        shares = opset.softmax(opset.add(regroup(scores, attention.heads), self._masks[attention.window]), 3)
        mixed = opset.matmul(regroup(shares, attention.kv_heads), values.node, False, False)
        attended = join_heads(regroup(mixed, attention.heads), attention.heads * attention.head_size)
        grouped.set_friendly_name(ports.queries_node(layer))
        attended.set_friendly_name(ports.attended_node(layer))
        return self._centred(values.holding(attended))

    def convolve(self, layer: int, x: Scaled, weight: str, then_silu: bool) -> Scaled:
        taps = self._weights.vectors[weight]
        history, variable = self._recurrent_state(layer, 0)
        extended = opset.concat([history, self._in_unit(x, 1)], 1)
        self.assignments.append(opset.assign(between(extended, 1 - len(taps), None, axis=1), variable))
        y = Scaled(convolution(extended, taps), 1, x.typical * root_mean_square(taps) * math.sqrt(len(taps)))
        return Scaled(silu(y.node), 1, y.typical / 2) if then_silu else y

    def delta_rule(self, layer: int, qkv: Scaled, beta: Scaled, alpha: Scaled) -> Scaled:
        rule = self._spec.recurrent_layers[layer]
        assert isinstance(rule, DeltaRule)
        rates, bias = (self._weights.vectors[f"blk.{layer}.{name}"] for name in (DECAY_RATES, DECAY_BIAS))
        *keys, value = split_qkv(self._in_unit(qkv, 1), rule)
        query, key = (for_each_value_head(opset.normalize_l2(x, [3], L2_EPSILON, "add"), rule) for x in keys)
        log_decay = opset.multiply(opset.softplus(opset.add(self._in_unit(alpha, 1), bias)), rates)
        log_decay, share = (opset.transpose(x, [0, 2, 1]) for x in (log_decay, self._activated(beta, "sigmoid").node))
        matrix, variable = self._recurrent_state(layer, 1)
        results, matrix = delta_loop(rule, query, key, value, log_decay, share, matrix)
        self.assignments.append(opset.assign(opset.convert(matrix, ov.Type.f32), variable))  # it takes only a node
        return Scaled(join_heads(results, rule.value_heads * rule.head_size), 1, qkv.typical / rule.head_size)

    def _unit_rms(self, x: Scaled, epsilon: float) -> ov.Node:
        """In the form that the plugins replace with a kernel of their own, which sums in f32."""
        mean = opset.reduce_mean(opset.power(x.node, scalar(2)), [-1], True)
        root = opset.sqrt(opset.add(mean, scalar(epsilon / x.unit**2)))
        return opset.multiply(x.node, opset.power(root, scalar(-1)))

    def _activated(self, x: Scaled, activation: Gating) -> Scaled:
        if activation == "identity":
            return x
        typical = 0.5 if activation == "sigmoid" else x.typical / 2
        return self._centred(Scaled(ACTIVATIONS[activation](self._in_unit(x, 1)), 1, typical))

    def _unit_for(self, typical: float) -> float:
        return 1 if ORDINARY_VALUES[0] <= typical <= ORDINARY_VALUES[1] else unit_for(typical)

    def _in_unit(self, x: Scaled, unit: float) -> ov.Node:
        return times(x.node, x.unit / unit)

    def _write_state(self, name: str, attention: Attention, new: ov.Node) -> ov.Node:
        """A state has as many slots as its mask has columns, and is overwritten in place."""
        variable = _variable(name, ov.Type.f16, [1, attention.kv_heads, -1, attention.head_size])
        capacity = opset.gather(opset.shape_of(self.inputs[ports.mask(attention.window)]), [1], 0)
        slot = opset.constant(np.zeros((1, attention.kv_heads, 1, attention.head_size), np.float32))
        zeros = opset.tile(slot, opset.concat([np.array([1, 1]), capacity, np.array([1])], 0))
        past = opset.read_value(opset.convert(zeros, ov.Type.f16), variable)
        slots = self._input(ports.slots(attention.window), [-1], ov.Type.i32)
        present = opset.scatter_update(opset.convert(past, ov.Type.f32), slots, new, 2)
        past.set_friendly_name(ports.read_node(name))
        present.set_friendly_name(ports.write_node(name))
        self.assignments.append(opset.assign(opset.convert(present, ov.Type.f16), variable))
        return present

    def _recurrent_state(self, layer: int, index: int) -> tuple[ov.Node, ov.op.util.Variable]:
        shape = [1, *self._spec.recurrent_layers[layer].state_shapes[index]]
        variable = _variable(ports.recurrent_states(layer)[index], ov.Type.f32, shape)
        return opset.read_value(opset.broadcast(scalar(0), shape), variable), variable


def _factor_for(gain: float) -> float:
    return 1 if ORDINARY_GAINS[0] <= gain <= ORDINARY_GAINS[1] else nearest_power(gain)


def _variable(name: str, element: ov.Type, shape: list[int]) -> ov.op.util.Variable:
    info = ov.op.util.VariableInfo()
    info.variable_id, info.data_type, info.data_shape = name, element, ov.PartialShape(shape)
    return ov.op.util.Variable(info)
