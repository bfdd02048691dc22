"""The NPU's weights as constants."""

import numpy as np
from gguf import GGMLQuantizationType as Quant

from converters.reading import blocks
from converters.reading.model_file import decode
from converters.reading.weights import Matrix
from converters.targets.intel_npu.requantise import group_size, is_float
from converters.targets.openvino.weights import WeightStore, as_halves, matmul
from npu.cpu.formats import BLOCK
from npu.openvino.runtime import opset, ov


class NpuWeightStore(WeightStore):
    def multiply_scaled(self, x: ov.Node, matrix: Matrix, factor: float, group: int) -> ov.Node:
        """x · (factor * matrix)ᵀ, for a matrix as `requantise` left it with that `group`."""
        start, (rows, columns) = self._begin(), matrix.shape
        if is_float(matrix):
            for _, batch in self._batches([matrix]):
                self._scratch.write(as_halves(matrix, decode(matrix.tensor, batch) * np.float32(factor)).data)
            return matmul(x, self._constant(start, ov.Type.f16, (rows, columns)))
        group, is_by_row = group_size(matrix.tensor.type, columns, group), matrix.tensor.type == Quant.Q8_0
        scales, offsets = [], []
        for _, batch in self._batches([matrix]):
            unpacked = blocks.unpack(matrix.tensor, batch)
            self._write_codes(unpacked.codes, 8 if is_by_row else 4)
            scales.append(as_halves(matrix, unpacked.scales[:: group // BLOCK] * np.float32(factor)))
            if unpacked.offsets is not None:
                offsets.append(as_halves(matrix, unpacked.offsets * np.float32(factor)))
        shape = (rows, columns) if is_by_row else (rows, columns // group, group)
        codes = self._constant(start, ov.Type.i8 if is_by_row else ov.Type.i4, shape)
        weights = opset.multiply(opset.convert(codes, ov.Type.f16), self._stored(scales, (*shape[:-1], 1)))
        main = matmul(x, weights if is_by_row else opset.reshape(weights, [rows, columns], False))
        return self._with_offsets(main, x, offsets, (rows, columns // group, group))
