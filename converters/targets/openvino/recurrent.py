"""The recurrent mixers as OpenVINO nodes."""

import numpy as np

from converters.targets.openvino.nodes import between, scalar, split_heads
from npu.arrays import Floats
from npu.openvino.runtime import opset, ov
from npu.spec import DeltaRule


def convolution(extended: ov.Node, taps: Floats) -> ov.Node:
    """`extended` has the past inputs' rows, then the new ones. The result has a row for each new one."""
    total = None
    for index, weights in enumerate(taps):
        rows = between(extended, index, index + 1 - len(taps) or None, axis=1)
        term = opset.multiply(rows, np.ascontiguousarray(weights).reshape(1, 1, -1))
        total = term if total is None else opset.add(total, term)
    return total


def split_qkv(qkv: ov.Node, rule: DeltaRule) -> list[ov.Node]:
    heads = (rule.key_heads, rule.key_heads, rule.value_heads)
    parts = opset.variadic_split(qkv, 2, [count * rule.head_size for count in heads]).outputs()
    return [split_heads(part, count, rule.head_size) for part, count in zip(parts, heads, strict=True)]


def for_each_value_head(x: ov.Node, rule: DeltaRule) -> ov.Node:
    copies = rule.value_heads // rule.key_heads
    return x if copies == 1 else opset.tile(x, [1, copies, 1, 1])


def delta_loop(
    rule: DeltaRule, query: ov.Node, key: ov.Node, value: ov.Node, log_decay: ov.Node, beta: ov.Node, matrix: ov.Node
) -> tuple[ov.Output, ov.Output]:
    """The gated delta rule, token by token: returns the results and the last matrix.

    `log_decay` and `beta` are [1, heads, tokens]. Node for node, this is the form that OpenVINO's CPU and GPU plugins
    replace with their GatedDeltaNet kernel; any other plugin can run it as it stands.
    """
    size = opset.gather(opset.shape_of(query), 3, 0)
    scaled_query = opset.divide(query, opset.power(opset.convert(size, ov.Type.f32), scalar(0.5)))
    results = opset.broadcast(scalar(0), opset.shape_of(value))
    loop = opset.loop(opset.gather(opset.shape_of(value), 2, 0), opset.constant(True))
    body = _delta_step(rule)
    loop.set_function(body)
    loop.set_special_body_ports([0, 0])  # the counter, and the condition
    _, *sliced, matrix_in, results_in = body.get_parameters()
    _, matrix_out, results_out = (result.output(0) for result in body.get_results())
    for parameter, sequence in zip(sliced, (scaled_query, key, value, log_decay, beta), strict=True):
        loop.set_sliced_input(parameter, sequence.output(0), 0, 1, 1, -1, 2)
    loop.set_merged_input(matrix_in, matrix.output(0), matrix_out)
    loop.set_merged_input(results_in, results.output(0), results_out)
    outputs = loop.get_iter_value(results_out, -1), loop.get_iter_value(matrix_out, -1)
    loop.validate_and_infer_types()
    return outputs


def _delta_step(rule: DeltaRule) -> ov.Model:
    heads, size = rule.value_heads, rule.head_size
    token = opset.parameter([], ov.Type.i64)
    shapes = [*[[1, size]] * 3, [1], [1], [size, size], [-1, size]]
    inputs = [opset.parameter([1, heads, *shape], ov.Type.f32) for shape in shapes]
    query, key, value, log_decay, beta, matrix, results = inputs
    query_column, key_column = (opset.unsqueeze(opset.squeeze(x, 2), -1) for x in (query, key))
    decayed = opset.multiply(matrix, opset.unsqueeze(opset.exp(log_decay), -1))
    recalled = opset.reduce_sum(opset.multiply(decayed, key_column), -2, False)
    correction = opset.multiply(opset.subtract(opset.squeeze(value, 2), recalled), beta)
    updated = opset.add(decayed, opset.multiply(key_column, opset.unsqueeze(correction, -2)))
    result = opset.reduce_sum(opset.multiply(updated, query_column), -2, True)
    written = opset.scatter_update(results, opset.unsqueeze(token, 0), result, 2)
    return ov.Model([opset.result(x) for x in (opset.constant(True), updated, written)], [token, *inputs])
