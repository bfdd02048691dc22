"""The picture encoder's operations as OpenVINO nodes, for both OpenVINO targets."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace

from converters.reading.weights import Weights
from converters.targets.openvino.nodes import (
    between,
    join_heads,
    joined_width,
    named_input,
    rotate,
    scalar,
    split_heads,
)
from converters.targets.openvino.weights import WeightStore
from converters.targets.openvino.writer import save_model
from converters.targets.writer import Conversion
from converters.vision.projector import Projector
from npu.openvino.encoder import COS_SIN, MASK, MODEL_FILE, POSITIONS, RESULT, ROWS
from npu.openvino.runtime import opset, ov
from npu.vision.forward import Stage, stages
from npu.vision.spec import EncoderSpec

LEAST_PEAK = 2.0**-8  # a row is divided by no less


def write_encoder(job: Conversion, projector: Projector) -> None:
    advance = replace(job, weights=projector.weights).stage("Converting the encoder")
    with tempfile.TemporaryFile(dir=job.scratch) as scratch:
        store = WeightStore(scratch, projector.weights.matrices.values(), advance)
        save_model(_build(projector, store), job.folder / MODEL_FILE)


def _build(projector: Projector, store: WeightStore) -> ov.Model:
    spec, results = projector.spec, []
    parameters: list[ov.Node] = []
    every: list[Stage[ov.Node]] = stages(spec)
    for index, stage in enumerate(every):
        graph = _Graph(spec, projector.weights, store, index)
        y = stage(graph, graph.given(ROWS, spec.width if index else spec.patch_width))
        rows = opset.reshape(y, [-1, spec.width if index + 1 < len(every) else spec.output_width], False)
        rows.output(0).set_names({f"{index}.{RESULT}"})
        results.append(opset.result(rows))
        parameters += graph.inputs.values()
    return ov.Model(results, parameters, spec.family)


class _Graph:
    """One stage. Rows are [1, patches, width], and heads [1, heads, patches, size]."""

    def __init__(self, spec: EncoderSpec, weights: Weights, store: WeightStore, index: int) -> None:
        self.inputs: dict[str, ov.Node] = {}
        self._spec, self._weights, self._store, self._index = spec, weights, store, index

    def given(self, name: str, width: int) -> ov.Node:
        if name not in self.inputs:
            self.inputs[name] = named_input(f"{self._index}.{name}", [-1, width], ov.Type.f32)
        return opset.unsqueeze(self.inputs[name], 0)

    def positions(self) -> ov.Node:
        return self.given(POSITIONS, self._spec.width)

    def linears(self, x: ov.Node, weights: Mapping[str, int]) -> list[ov.Node]:
        results = []
        for matrix in (self._weights.matrices[name] for name in weights):
            y = self._store.multiply(x, [matrix])
            results.append(y if matrix.bias is None else opset.add(y, matrix.bias.reshape(1, 1, -1)))
        return results

    def rms_norm(self, x: ov.Node, weight: str | None, epsilon: float) -> ov.Node:
        """Each row is first divided by its peak, or its squares would overflow the NPU's fp16."""
        peak = opset.maximum(opset.reduce_max(opset.abs(x), [-1], True), scalar(LEAST_PEAK))
        x, floor = opset.divide(x, peak), opset.divide(scalar(epsilon**0.5), peak)
        mean = opset.add(opset.reduce_mean(opset.multiply(x, x), [-1], True), opset.multiply(floor, floor))
        normed = opset.divide(x, opset.sqrt(mean))
        return opset.multiply(normed, self._weights.vectors[weight]) if weight else normed

    def layer_norm(self, x: ov.Node, weight: str, epsilon: float) -> ov.Node:
        return self.affine(self.rms_norm(opset.subtract(x, opset.reduce_mean(x, [-1], True)), None, epsilon), weight)

    def affine(self, x: ov.Node, weight: str) -> ov.Node:
        return opset.add(opset.multiply(x, self._weights.vectors[weight]), self._weights.vectors[f"{weight}.bias"])

    def add(self, a: ov.Node, b: ov.Node) -> ov.Node:
        return opset.add(a, b)

    def gelu(self, x: ov.Node, is_exact: bool) -> ov.Node:
        return opset.gelu(x, "erf" if is_exact else "tanh")

    def gate(self, gate: ov.Node, x: ov.Node) -> ov.Node:
        return opset.multiply(self.gelu(gate, is_exact=False), x)

    def clamp(self, x: ov.Node, least: float, most: float) -> ov.Node:
        return opset.clamp(x, least, most)

    def split(self, x: ov.Node, heads: int, size: int) -> ov.Node:
        return split_heads(x, heads, size)

    def rope(self, x: ov.Node) -> ov.Node:
        size = _last_size(x)
        both = opset.unsqueeze(self.given(COS_SIN, size), 0)
        cos, sin = (
            opset.concat([half, half], 3) for half in (between(both, 0, size // 2), between(both, size // 2, size))
        )
        return rotate(x, size, cos, sin)

    def attend(self, queries: ov.Node, keys: ov.Node, values: ov.Node, scale: float) -> ov.Node:
        mask = opset.reshape(self.given(MASK, 1), [1, 1, 1, -1], False)
        mixed = opset.scaled_dot_product_attention(queries, keys, values, mask, scalar(scale))
        return join_heads(mixed, joined_width(queries))

    def merge(self, x: ov.Node, count: int) -> ov.Node:
        return opset.reshape(x, [1, -1, count * _last_size(x)], False)

    def pool(self, x: ov.Node, count: int) -> ov.Node:
        return opset.reduce_mean(opset.reshape(x, [1, -1, count, _last_size(x)], False), [2], False)


def _last_size(x: ov.Node) -> int:
    return int(x.get_output_partial_shape(0)[-1].get_length())
