"""A dense layer as fp16 graphs, scaled so that no activation can overflow them.

By Cauchy and Schwarz, no sum of products exceeds the length of the input times that of the weights' row. Both are
scaled by powers of two to below NORM_LIMIT, and the host undoes that in float32.
"""

from collections.abc import Callable, Iterator
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt

from npu.arrays import Floats
from npu.bundle.manifest import FileName
from npu.cpu.library import Kernels
from npu.cpu.weights import MappedWeights
from npu.spec import Frozen

INDEX_FILE = "graphs.json"
NORM_LIMIT = 128
SLICE_ROWS = 12_288  # the compiler's time and memory grow faster than a graph
PROMPT_TOKENS = 128
SIZES = (1, PROMPT_TOKENS)  # the token counts that a graph takes

Halves = NDArray[np.float16]
Runner = Callable[[Floats], Floats]  # one graph: [tokens, columns] to [tokens, rows], for one of SIZES


class Graph(Frozen):
    """Some rows of a layer's matrices, taken as one above the other."""

    file: FileName
    start: int
    stop: int
    factor: PositiveFloat  # its weights were multiplied by this


class DenseLayer(Frozen):
    weights: tuple[str, ...]
    columns: PositiveInt
    graphs: Annotated[tuple[Graph, ...], Field(min_length=1)]


class GraphIndex(Frozen):
    chip: str
    toolkit_version: str
    layers: tuple[DenseLayer, ...]


def slices(rows: int) -> Iterator[tuple[int, int]]:
    count = -(-rows // SLICE_ROWS)
    step = 32 * -(-rows // (32 * count))
    return ((start, min(rows, start + step)) for start in range(0, rows, step))


def scaled_rows(
    kernels: Kernels, weights: MappedWeights, names: tuple[str, ...], columns: int, start: int, stop: int
) -> tuple[Halves, float]:
    """A graph's weights, and their factor."""
    pieces = []
    for name in names:
        matrix = weights.matrix(name, columns)
        if max(start, 0) < min(stop, matrix.rows):
            pieces.append(kernels.dequantise(matrix, max(start, 0), min(stop, matrix.rows)))
        start, stop = start - matrix.rows, stop - matrix.rows
    rows = np.concatenate(pieces)
    factor = float(fitting_factors(rows).min())
    return (rows * np.float32(factor)).astype(np.float16), factor


def fitting_factors(rows: Floats) -> Floats:
    """[rows, 1]: the power of two that brings each row's length just under NORM_LIMIT."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))[:, None]
    exponents = np.frexp(np.maximum(lengths, 1e-30))[1]
    factors: Floats = np.ldexp(np.float32(NORM_LIMIT), -exponents)
    return factors
