"""The forward pass's operations that both OpenVINO targets lower alike, on values that are safe in fp16."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from converters.reading.header import Tensor
from converters.reading.model_file import decode
from converters.reading.weights import Matrix, Weights
from converters.targets.openvino.nodes import join_heads, joined_width, named_input, rotate, split_heads, times
from converters.targets.openvino.scaled import Scaled, root_mean_square, unit_for
from npu.arrays import Indices
from npu.forward import Gating
from npu.openvino import ports
from npu.openvino.runtime import opset, ov
from npu.spec import ModelSpec

SAMPLED_ROWS = 256


class ScaledOperations(ABC):
    """Keys, values and recurrent state are held at their true size, as every other target holds them."""

    wanted_rows: int  # -1 for any number

    def __init__(self, spec: ModelSpec, weights: Weights) -> None:
        self.inputs: dict[str, ov.Node] = {}
        self._spec = spec
        self._weights = weights
        # Inputs with a row for each token, which `select_rows` replaces.
        self._masks = {window: self._rows_input(ports.mask(window), -1) for window in spec.windows}
        self._cos_sin = {
            index: [self._rows_input(name, rope.size) for name in (ports.cos(index), ports.sin(index))]
            for index, rope in ports.turning_ropes(spec).items()
        }

    @abstractmethod
    def _unit_rms(self, x: Scaled, epsilon: float) -> ov.Node:
        """x's node, divided so that the value's mean square plus epsilon is 1."""

    @abstractmethod
    def _activated(self, x: Scaled, activation: Gating) -> Scaled: ...

    def _unit_for(self, typical: float) -> float:
        return unit_for(typical)

    def _in_unit(self, x: Scaled, unit: float) -> ov.Node:
        return x.in_unit(unit)

    def embed(self, table: str, width: int) -> Scaled:
        tensor = self._weights.tables[table]
        rows = opset.unsqueeze(self._input(table, [-1, width], ov.Type.f32), 0)
        return self._centred(Scaled(rows, 1, typical_weight(tensor, np.arange(len(tensor.data)))))

    def norm(self, x: Scaled, weight: str | None) -> Scaled:
        gains = self._weights.vectors[weight] if weight else np.ones(_last_size(x.node), np.float32)
        typical = root_mean_square(gains)
        unit = self._unit_for(typical)
        normed = self._unit_rms(x, self._spec.norm_epsilon)
        return Scaled(opset.multiply(normed, gains * np.float32(math.copysign(1 / unit, x.unit))), unit, typical)

    def add(self, a: Scaled, b: Scaled) -> Scaled:
        typical = math.hypot(a.typical, b.typical)
        unit = self._unit_for(typical)
        return Scaled(opset.add(self._in_unit(a, unit), self._in_unit(b, unit)), unit, typical)

    def scale(self, x: Scaled, factor: float) -> Scaled:
        if factor == 0:
            return x.holding(times(x.node, 0))
        return replace(x, unit=x.unit * factor, typical=x.typical * abs(factor))

    def softcap(self, x: Scaled, limit: float) -> Scaled:
        return Scaled(opset.tanh(self._in_unit(x, limit)), limit, min(x.typical, limit))

    def gate(self, gate: Scaled, x: Scaled, activation: Gating) -> Scaled:
        gate = self._activated(gate, activation)
        return self._centred(Scaled(opset.multiply(gate.node, x.node), gate.unit * x.unit, gate.typical * x.typical))

    def split(self, x: Scaled, parts: int, size: int) -> Scaled:
        return x.holding(split_heads(x.node, parts, size))

    def join(self, x: Scaled) -> Scaled:
        return x.holding(join_heads(x.node, joined_width(x.node)))

    def part(self, x: Scaled, index: int) -> Scaled:
        return x.holding(opset.gather(x.node, index, 1))

    def rope(self, x: Scaled, rope: int) -> Scaled:
        if rope not in self._cos_sin:
            return x
        return x.holding(rotate(x.node, self._spec.ropes[rope].size, *self._cos_sin[rope]))

    def select_rows(self, values: list[Scaled]) -> list[Scaled]:
        wanted = self._input(ports.WANTED_ROWS, [self.wanted_rows], ov.Type.i32)

        def keep(x: ov.Node) -> ov.Node:
            return opset.gather(x, wanted, -2)

        self._masks = {window: keep(mask) for window, mask in self._masks.items()}
        self._cos_sin = {index: [keep(x) for x in cos_sin] for index, cos_sin in self._cos_sin.items()}
        return [x.holding(keep(x.node)) for x in values]

    def at_true_size(self, x: Scaled) -> Scaled:
        return Scaled(self._in_unit(x, 1), 1, x.typical)

    def _centred(self, x: Scaled) -> Scaled:
        unit = self._unit_for(x.typical)
        return Scaled(self._in_unit(x, unit), unit, x.typical)

    def _with_bias(self, y: Scaled, matrix: Matrix) -> Scaled:
        if matrix.bias is None:
            return y
        typical = root_mean_square(matrix.bias)
        unit = self._unit_for(typical)
        return self.add(y, Scaled(opset.constant((matrix.bias / np.float32(unit)).reshape(1, 1, -1)), unit, typical))

    def _rows_input(self, name: str, width: int) -> ov.Node:
        return opset.unsqueeze(self._input(name, [-1, width], ov.Type.f32), [0, 1])

    def _input(self, name: str, shape: list[int], element: ov.Type) -> ov.Node:
        if name not in self.inputs:
            self.inputs[name] = named_input(name, shape, element)
        return self.inputs[name]


def gain_of(matrix: Matrix) -> float:
    """How much larger than its input a matmul's result is expected to be."""
    return typical_weight(matrix.tensor, matrix.rows) * math.sqrt(matrix.shape[1])


def typical_weight(tensor: Tensor, rows: Indices) -> float:
    return root_mean_square(decode(tensor, tensor.data[rows[:: max(1, len(rows) // SAMPLED_ROWS)]]))


def _last_size(x: ov.Node) -> int:
    return int(x.get_output_partial_shape(0)[-1].get_length())
