"""A mixture of experts as OpenVINO nodes.

As written, every token passes through every expert. Node for node, it is the form that OpenVINO's CPU and GPU plugins
replace with matmuls of the chosen experts alone.
"""

from collections.abc import Callable
from typing import NamedTuple

from converters.targets.openvino.nodes import scalar
from converters.targets.openvino.weights import matmul
from npu.arrays import Floats
from npu.openvino.runtime import opset, ov
from npu.spec import Experts


class Routing(NamedTuple):
    """Each is [tokens, used]."""

    chosen: ov.Output
    shares: ov.Output


def route(experts: Experts, scores: ov.Node, selection_bias: Floats | None, scales: Floats | None) -> Routing:
    """`scores` is [tokens, experts]."""
    likelihoods = opset.sigmoid(scores) if experts.routing == "sigmoid" else scores
    ranks = scores if selection_bias is None else opset.add(likelihoods, selection_bias)
    chosen = opset.topk(ranks, experts.used, 1, "max", "value").output(1)
    shares = opset.gather_elements(likelihoods, chosen, 1)
    if experts.routing == "sigmoid":
        shares = opset.divide(shares, opset.reduce_sum(shares, [1], True))
    else:
        shares = opset.softmax(shares, 1)
    if scales is not None:
        shares = opset.multiply(shares, opset.gather(opset.constant(scales), chosen, 0))
    return Routing(chosen, shares.output(0))


def mixture(
    x: ov.Node, scores: ov.Node, routing: Routing, matrices: list[ov.Node], activation: Callable[[ov.Node], ov.Node]
) -> ov.Node:
    """`x` and the result are [1, tokens, width]. The matrices are gate, up and down: [experts, rows, columns]."""
    gate, up, down = matrices
    count, _, width = gate.get_output_shape(0)
    tiled = opset.tile(opset.reshape(x, [-1, width], False), [count, 1])
    each = opset.reshape(tiled, [count, -1, width], False)
    results = matmul(opset.multiply(activation(matmul(each, gate)), matmul(each, up)), down)
    shares = opset.scatter_elements_update(opset.broadcast(scalar(0), opset.shape_of(scores)), *routing, 1)
    shares = opset.unsqueeze(opset.reshape(opset.transpose(shares, [1, 0]), [count, 1, -1], False), -1)
    return opset.reduce_sum(opset.multiply(opset.reshape(results, [count, 1, -1, width], False), shares), [0], False)
