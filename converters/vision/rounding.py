"""Gives a projector's matrices the type that they run in. Most are published only as floats."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant

from converters.reading.header import Tensor
from converters.reading.model_file import decode
from converters.reading.weights import Matrix, Weights
from converters.vision.projector import Projector
from npu.cpu.formats import BLOCK
from npu.trace import MatrixShape
from npu.vision.forward import PATCH_EMBEDDING
from npu.vision.trace import trace_encoder

FLOAT_TYPES = (Quant.F32, Quant.F16, Quant.BF16)
BATCH_WEIGHTS = 1 << 20

TypeChoice = Callable[[str, Matrix], Quant]


def is_quantised(weights: Weights) -> bool:
    """Most of them, by their number."""
    sizes = [(np.prod(each.shape), each.tensor.type in FLOAT_TYPES) for each in weights.matrices.values()]
    return bool(sum(-size if is_float else size for size, is_float in sizes) > 0)


def rounded(projector: Projector, scratch: Path | None) -> Projector:
    """With Q8_0 for every float matrix but the pixels' own. A feed-forward of 4304 is padded to fill its blocks."""
    spec = projector.spec
    if layers := spec.layers:
        padded = layers.model_copy(update={"feed_forward": -(-layers.feed_forward // BLOCK) * BLOCK})
        spec = spec.model_copy(update={"layers": padded})
    shapes = trace_encoder(spec).matrices

    def choose(name: str, matrix: Matrix) -> Quant:
        is_kept = name == PATCH_EMBEDDING or shapes[name].columns % BLOCK
        is_changed = matrix.tensor.type in FLOAT_TYPES or matrix.shape != shapes[name][:2]
        return Quant.Q8_0 if is_changed and not is_kept else matrix.tensor.type

    matrices = projector.weights.matrices
    loses = any(each.tensor.type in FLOAT_TYPES and choose(name, each) == Quant.Q8_0 for name, each in matrices.items())
    return retyped(replace(projector, spec=spec, is_rounded=loses), choose, scratch)


def retyped(projector: Projector, choose: TypeChoice, scratch: Path | None) -> Projector:
    """Each matrix in the chosen type, and padded with zeros to the spec's shape. Without `scratch`, only the sizes."""
    matrices = dict(projector.weights.matrices)
    for name, shape in trace_encoder(projector.spec).matrices.items():
        matrix, kind = matrices[name], choose(name, matrices[name])
        if (kind, shape[:2]) != (matrix.tensor.type, matrix.shape):
            matrices[name] = _retyped(matrix, shape, kind, scratch / f"{name}.{kind.name}" if scratch else None)
    return replace(projector, weights=replace(projector.weights, matrices=matrices))


def _retyped(matrix: Matrix, shape: MatrixShape, kind: Quant, path: Path | None) -> Matrix:
    """Through a file, so that memory does not grow with the model."""
    (rows, columns), size = matrix.shape, gguf.quant_shape_to_byte_shape(shape[:2], kind)
    data = np.broadcast_to(np.uint8(0), size)
    if path:
        step = max(1, BATCH_WEIGHTS // columns)
        with path.open("wb") as file:
            for start in range(0, rows, step):
                values = decode(matrix.tensor, matrix.blocks(start, start + step))
                file.write(gguf.quantize(np.pad(values, ((0, 0), (0, shape.columns - columns))), kind).data)
            file.write(bytes((shape.rows - rows) * size[1]))
        data = np.memmap(path, np.uint8, "r", shape=tuple(size))
    bias = None if matrix.bias is None else np.pad(matrix.bias, (0, shape.rows - rows))
    return Matrix(Tensor(matrix.tensor.name, kind, shape[:2], data), np.arange(shape.rows), bias)
