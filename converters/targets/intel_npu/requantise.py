"""Gives quantised weights a form that the NPU plugin keeps compressed: 4 bits in groups, or 8 bits by the row.

4-bit types in groups of 32 have that form already, and stay as they are unless the groups are to be larger.
What is rounded again is held as Q4_0 or Q8_0 whose blocks repeat their group's scale, so the CPU can run it too.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from math import gcd
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant

from converters.parallel import in_parallel
from converters.reading.header import Tensor
from converters.reading.model_file import decode, require_finite
from converters.reading.weights import Matrix, Weights
from npu.arrays import Bytes, Floats
from npu.cpu.formats import BLOCK

LARGE_GROUP = 128  # the size that Intel recommends
KEPT_TYPES = (Quant.Q4_0, Quant.Q4_1, Quant.Q4_K)
BATCH_WEIGHTS = 1 << 18  # it stays in the cache through the search
REACHES = (7.5, 8.5, 9.5)  # where a group's extreme may land: clipping it can spare the rest


def is_float(matrix: Matrix) -> bool:
    return gguf.GGML_QUANT_SIZES[matrix.tensor.type][0] == 1


def npu_type(matrix: Matrix) -> Quant:
    """The head gets 8 bits, and so does a tensor that the file gave 5 or more: those are the sensitive ones."""
    if is_float(matrix):
        return Quant.F16
    size, block_bytes = gguf.GGML_QUANT_SIZES[matrix.tensor.type]
    return Quant.Q8_0 if matrix.is_head or 8 * block_bytes >= 5 * size else Quant.Q4_0


def is_kept(matrix: Matrix, group: int) -> bool:
    return is_float(matrix) or (group == BLOCK and matrix.tensor.type in KEPT_TYPES and not matrix.is_head)


def group_size(kind: Quant, columns: int, group: int) -> int:
    return gcd(columns, group) if kind in KEPT_TYPES else columns


def requantise(
    weights: Weights, names: Iterable[str], group: int, path: Path, advance: Callable[[int], None]
) -> Weights | None:
    """None if all the named matrices stay as they are."""
    spans = {}
    with path.open("wb") as file:
        for name, matrix in ((name, weights.matrices[name]) for name in names):
            if is_kept(matrix, group):
                advance(matrix.nbytes)
                continue
            start, step = file.tell(), max(1, BATCH_WEIGHTS // matrix.shape[1])
            batches = (matrix.blocks(first, first + step) for first in range(0, matrix.shape[0], step))
            for rounded in in_parallel(partial(_blocks, matrix.tensor, npu_type(matrix), group), batches):
                file.write(rounded.data)
            advance(matrix.nbytes)
            spans[name] = slice(start, file.tell())
    if not spans:
        return None
    mapped, matrices = np.memmap(path, np.uint8, "r").view(np.ndarray), dict(weights.matrices)
    for name, span in spans.items():
        old = matrices[name]
        tensor = Tensor(old.tensor.name, npu_type(old), old.shape, mapped[span].reshape(old.shape[0], -1))
        matrices[name] = replace(old, tensor=tensor, rows=np.arange(old.shape[0]))
    return replace(weights, matrices=matrices)


def _blocks(tensor: Tensor, kind: Quant, group: int, stored: Bytes) -> Bytes:
    rows = decode(tensor, stored)
    groups = rows.reshape(-1, group_size(kind, rows.shape[1], group))
    limit = 8 if kind == Quant.Q4_0 else 128
    with np.errstate(over="ignore"):
        scales = (_best_scales(groups) if kind == Quant.Q4_0 else np.abs(groups).max(1) / 127).astype(np.float16)
    require_finite(tensor, scales)
    codes = _rounded(groups, scales.astype(np.float32), limit).astype(np.int8).reshape(-1, BLOCK)
    if kind == Quant.Q4_0:
        codes = codes + np.int8(limit)
        codes = codes[:, : BLOCK // 2] | codes[:, BLOCK // 2 :] << 4
    repeated = scales.repeat(groups.shape[1] // BLOCK)[:, None]
    return np.concatenate([repeated.view(np.uint8), codes.view(np.uint8)], axis=1)


def _rounded(groups: Floats, scales: Floats, limit: int) -> Floats:
    codes: Floats = np.rint(groups / np.where(scales, scales, np.float32(1))[:, None]).clip(-limit, limit - 1)
    return codes


def _best_scales(groups: Floats) -> Floats:
    """For each way of rounding, the scale with the least squared error; then the best of those."""
    extremes = np.take_along_axis(groups, np.abs(groups).argmax(1)[:, None], 1)[:, 0]
    best, best_fits = np.zeros_like(extremes), np.zeros_like(extremes)
    for reach in REACHES:
        codes = _rounded(groups, extremes / -reach, 8)
        products = np.einsum("ij,ij->i", codes, groups)
        scales = products / np.maximum(np.einsum("ij,ij->i", codes, codes), 1)
        is_better = scales * products > best_fits
        best[is_better], best_fits[is_better] = scales[is_better], (scales * products)[is_better]
    return best
