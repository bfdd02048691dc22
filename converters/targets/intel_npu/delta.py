"""The gated delta rule for a whole chunk, as matmuls that are safe in fp16. Heads are [1, heads, tokens, size]."""

from typing import NamedTuple

from npu.openvino.runtime import opset, ov


class Triangles(NamedTuple):
    """The inputs that `npu.intel.shapes.triangles` makes."""

    identity: ov.Node
    earlier: ov.Node
    causal: ov.Node
    corners: list[ov.Node]


class DeltaChunk(NamedTuple):
    """The next matrix is exp(log_decay) * matrix + increment. The host works that out, since fp16 loses slow decays."""

    results: ov.Node
    increment: ov.Node
    log_decay: ov.Node
    inverse: ov.Node  # the identity, for a single token


def delta_chunk(
    query: ov.Node, key: ov.Node, value: ov.Node, log_decay: ov.Node, beta: ov.Node, matrix: ov.Node, masks: Triangles
) -> DeltaChunk:
    """`log_decay` and `beta` have one column. A row in which both are 0 leaves no trace."""
    # Each span of tokens is summed by itself: the difference of two running sums would cancel in fp16.
    spans = _matmul(masks.causal, opset.multiply(log_decay, masks.earlier))
    between = opset.multiply(opset.exp(spans), masks.causal)
    since_start = opset.exp(_matmul(masks.causal, log_decay))
    until_end = opset.exp(opset.matmul(masks.earlier, log_decay, True, False))
    overlaps = opset.multiply(opset.multiply(opset.matmul(key, key, False, True), between), beta)
    inverse = _inverse(overlaps, masks)
    surprises = opset.subtract(value, opset.multiply(_matmul(key, matrix), since_start))
    corrections = _matmul(inverse, opset.multiply(surprises, beta))
    scores = opset.multiply(opset.matmul(query, key, False, True), between)
    results = opset.add(opset.multiply(_matmul(query, matrix), since_start), _matmul(scores, corrections))
    increment = opset.matmul(key, opset.multiply(corrections, until_end), True, False)
    return DeltaChunk(results, increment, opset.reduce_sum(log_decay, [2], True), inverse)


def _inverse(overlaps: ov.Node, masks: Triangles) -> ov.Node:
    """Of the identity plus what lies below the diagonal, by doubling the blocks along the diagonal that are solved.

    Every intermediate is part of the result, so all stay small. A power series would overflow when keys repeat.
    """
    first, *rest = (opset.multiply(overlaps, corner) for corner in masks.corners)
    inverse = opset.subtract(masks.identity, first)
    for corner in rest:
        inverse = opset.subtract(inverse, _matmul(_matmul(inverse, corner), inverse))
    return inverse


def _matmul(a: ov.Node, b: ov.Node) -> ov.Node:
    return opset.matmul(a, b, False, False)
