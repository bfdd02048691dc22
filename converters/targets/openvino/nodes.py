"""Pieces of graphs that both OpenVINO targets use. Rows are [1, tokens, width], and heads [1, heads, tokens, size]."""

import numpy as np

from npu.openvino.runtime import opset, ov

SWAP_PARTS_AND_TOKENS = [0, 2, 1, 3]


def scalar(value: float) -> ov.Node:
    return opset.constant(np.float32(value))


def times(x: ov.Node, factor: float) -> ov.Node:
    return x if factor == 1 else opset.multiply(x, scalar(factor))


def silu(x: ov.Node) -> ov.Node:
    """`opset.swish` adds a second input, with which the plugins' patterns do not know it."""
    return ov.utils.node_factory.NodeFactory("opset4").create("Swish", [x])


def named_input(name: str, shape: list[int], element: ov.Type) -> ov.Node:
    parameter = opset.parameter(shape, element, name=name)
    parameter.output(0).set_names({name})
    return parameter


def split_heads(x: ov.Node, parts: int, size: int) -> ov.Node:
    return opset.transpose(opset.reshape(x, [0, 0, parts, size], True), SWAP_PARTS_AND_TOKENS)


def join_heads(x: ov.Node, width: int) -> ov.Node:
    return opset.reshape(opset.transpose(x, SWAP_PARTS_AND_TOKENS), [0, 0, width], True)


def joined_width(x: ov.Node) -> int:
    shape = x.get_output_partial_shape(0)
    return int(shape[1].get_length() * shape[3].get_length())


def regroup(x: ov.Node, heads: int) -> ov.Node:
    """The heads that share a KV head become rows of one matmul, so that no cache is ever broadcast; or back."""
    return opset.reshape(x, [1, heads, -1, 0], True)


def rotate(x: ov.Node, size: int, cos: ov.Node, sin: ov.Node) -> ov.Node:
    """RoPE on the first `size` dimensions of each head."""
    head_size = x.get_output_partial_shape(0)[-1].get_length()
    turning = x if size == head_size else between(x, 0, size)
    first, second = between(turning, 0, size // 2), between(turning, size // 2, None)
    swapped = opset.concat([times(second, -1), first], -1)
    turned = opset.add(opset.multiply(turning, cos), opset.multiply(swapped, sin))
    return turned if size == head_size else opset.concat([turned, between(x, size, None)], -1)


def between(x: ov.Node, start: int, stop: int | None, axis: int = 3) -> ov.Node:
    return opset.slice(x, [start], [np.iinfo(np.int64).max if stop is None else stop], [1], [axis])
