"""The forward pass's operations as OpenVINO nodes, with the cache in the graph's state."""

from collections.abc import Callable, Mapping
from itertools import groupby

import numpy as np

from converters.reading.weights import Weights
from converters.targets.openvino.nodes import (
    between,
    join_heads,
    joined_width,
    named_input,
    regroup,
    rotate,
    scalar,
    split_heads,
    times,
)
from converters.targets.openvino.recurrent import convolution, delta_loop, for_each_value_head, split_qkv
from converters.targets.openvino.weights import WeightStore
from npu.forward import DECAY_BIAS, DECAY_RATES, L2_EPSILON, Gating, forward
from npu.openvino import ports
from npu.openvino.runtime import opset, ov
from npu.spec import Attention, DeltaRule, ModelSpec

ACTIVATIONS: dict[Gating, Callable[[ov.Node], ov.Node]] = {
    "gelu": lambda x: opset.gelu(x, "tanh"),
    "silu": opset.swish,
    "sigmoid": opset.sigmoid,
    "identity": lambda x: x,
}


def build_model(spec: ModelSpec, weights: Weights, store: WeightStore) -> ov.Model:
    graph = _Graph(spec, weights, store)
    logits = opset.reshape(forward(graph, spec), [-1, spec.vocabulary_size], False)
    logits.output(0).set_names({ports.LOGITS})
    return ov.Model([opset.result(logits)], graph.assignments, list(graph.inputs.values()), spec.architecture)


class _Graph:
    def __init__(self, spec: ModelSpec, weights: Weights, store: WeightStore) -> None:
        self.inputs: dict[str, ov.Node] = {}
        self.assignments: list[ov.Node] = []
        self._spec = spec
        self._weights = weights
        self._store = store
        self._caches: dict[int, list[ov.Node]] = {}
        # Inputs with a row for each token, which `narrow` replaces.
        self._masks = {window: self._rows_input(ports.mask(window), -1) for window in spec.windows}
        self._turns = {
            index: [self._rows_input(name, rope.size) for name in (ports.cos(index), ports.sin(index))]
            for index, rope in ports.turning_ropes(spec).items()
        }

    def embed(self, table: str, width: int) -> ov.Node:
        return opset.unsqueeze(self._input(table, [-1, width], ov.Type.f32), 0)

    def linears(self, x: ov.Node, weights: Mapping[str, int]) -> list[ov.Node]:
        """Neighbours of one type become one matmul, since each matmul has a fixed cost."""
        results = []
        matrices = (self._weights.matrices[weight] for weight in weights)
        for _, group in groupby(matrices, lambda matrix: matrix.tensor.type):
            stack = list(group)
            y = self._store.multiply(x, stack)
            sizes = [len(matrix.rows) for matrix in stack]
            parts = opset.variadic_split(y, 2, sizes).outputs() if len(stack) > 1 else [y]
            for matrix, part in zip(stack, parts, strict=True):
                results.append(part if matrix.bias is None else opset.add(part, matrix.bias.reshape(1, 1, -1)))
        return results

    def experts(self, x: ov.Node, scores: ov.Node, layer: int) -> ov.Node:
        raise NotImplementedError("the converter refuses experts for this target")

    def norm(self, x: ov.Node, weight: str | None) -> ov.Node:
        mean = opset.reduce_mean(opset.power(x, scalar(2)), [-1], True)
        root = opset.sqrt(opset.add(mean, scalar(self._spec.norm_epsilon)))
        shape = x.get_output_partial_shape(0)
        gain = self._weights.vectors[weight] if weight else np.ones(shape[-1].get_length(), np.float32)
        return opset.multiply(opset.multiply(x, opset.power(root, scalar(-1))), opset.constant(gain))

    def add(self, a: ov.Node, b: ov.Node) -> ov.Node:
        return opset.add(a, b)

    def scale(self, x: ov.Node, factor: float) -> ov.Node:
        return times(x, factor)

    def softcap(self, x: ov.Node, limit: float) -> ov.Node:
        return self.scale(opset.tanh(self.scale(x, 1 / limit)), limit)

    def gate(self, gate: ov.Node, x: ov.Node, activation: Gating) -> ov.Node:
        return opset.multiply(ACTIVATIONS[activation](gate), x)

    def split(self, x: ov.Node, parts: int, size: int) -> ov.Node:
        return split_heads(x, parts, size)

    def join(self, x: ov.Node) -> ov.Node:
        return join_heads(x, joined_width(x))

    def part(self, x: ov.Node, index: int) -> ov.Node:
        return opset.gather(x, index, 1)

    def rope(self, x: ov.Node, rope: int) -> ov.Node:
        return rotate(x, self._spec.ropes[rope].size, *self._turns[rope]) if rope in self._turns else x

    def store(self, layer: int, keys: ov.Node, values: ov.Node) -> None:
        attention = self._spec.layers[layer].attention
        entries = zip(ports.states(layer), (keys, values), strict=True)
        self._caches[layer] = [self._write_state(name, attention, new) for name, new in entries]

    def attend(self, layer: int, queries: ov.Node) -> ov.Node:
        attention = self._spec.layers[layer].attention
        keys, values = self._caches[attention.kv_layer]
        grouped = regroup(queries, attention.kv_heads)
        scores = opset.matmul(self.scale(grouped, attention.scale), keys, False, True)
        if attention.softcap:
            scores = self.softcap(scores, attention.softcap)
        shares = opset.softmax(opset.add(regroup(scores, attention.heads), self._masks[attention.window]), 3)
        mixed = opset.matmul(regroup(shares, attention.kv_heads), values, False, False)
        attended = join_heads(regroup(mixed, attention.heads), attention.heads * attention.head_size)
        grouped.set_friendly_name(ports.queries_node(layer))
        attended.set_friendly_name(ports.attended_node(layer))
        return attended

    def convolve(self, layer: int, x: ov.Node, weight: str, then_silu: bool) -> ov.Node:
        taps = self._weights.vectors[weight]
        history, variable = self._recurrent_state(layer, 0)
        extended = opset.concat([history, x], 1)
        self.assignments.append(opset.assign(between(extended, 1 - len(taps), None, axis=1), variable))
        y = convolution(extended, taps)
        return opset.swish(y) if then_silu else y

    def delta_rule(self, layer: int, qkv: ov.Node, beta: ov.Node, alpha: ov.Node) -> ov.Node:
        rule = self._spec.recurrent_layers[layer]
        assert isinstance(rule, DeltaRule)
        rates, bias = (self._weights.vectors[f"blk.{layer}.{name}"] for name in (DECAY_RATES, DECAY_BIAS))
        *keys, value = split_qkv(qkv, rule)
        query, key = (for_each_value_head(opset.normalize_l2(x, [3], L2_EPSILON, "add"), rule) for x in keys)
        log_decay = opset.multiply(opset.softplus(opset.add(alpha, bias)), rates)
        log_decay, beta = (opset.transpose(x, [0, 2, 1]) for x in (log_decay, opset.sigmoid(beta)))
        matrix, variable = self._recurrent_state(layer, 1)
        results, matrix = delta_loop(rule, query, key, value, log_decay, beta, matrix)
        self.assignments.append(opset.assign(opset.convert(matrix, ov.Type.f32), variable))  # it takes only a node
        return join_heads(results, rule.value_heads * rule.head_size)

    def narrow(self, values: list[ov.Node]) -> list[ov.Node]:
        wanted = self._input(ports.WANTED_ROWS, [-1], ov.Type.i32)

        def keep(x: ov.Node) -> ov.Node:
            return opset.gather(x, wanted, -2)

        self._masks = {window: keep(mask) for window, mask in self._masks.items()}
        self._turns = {index: [keep(x) for x in turns] for index, turns in self._turns.items()}
        return [keep(x) for x in values]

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

    def _rows_input(self, name: str, width: int) -> ov.Node:
        return opset.unsqueeze(self._input(name, [-1, width], ov.Type.f32), [0, 1])

    def _input(self, name: str, shape: list[int], element: ov.Type) -> ov.Node:
        if name not in self.inputs:
            self.inputs[name] = named_input(name, shape, element)
        return self.inputs[name]


def _variable(name: str, element: ov.Type, shape: list[int]) -> ov.op.util.Variable:
    info = ov.op.util.VariableInfo()
    info.variable_id, info.data_type, info.data_shape = name, element, ov.PartialShape(shape)
    return ov.op.util.Variable(info)
