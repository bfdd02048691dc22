"""Computes only those rows of the output head that a grammar allows."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from npu.arrays import Flags, Floats
from npu.cpu import abi
from npu.cpu.formats import BY_NUMBER

MOST_ALLOWED = 0.2  # of the tiles; scattered ones cost several times as much each


@contextmanager
def only_allowed_rows(head: abi.Op, matrix: abi.TiledMatrix, logits: Floats, allowed: Flags | None) -> Iterator[None]:
    """Meanwhile the head is a list of small matrices, one for each run of tiles with an allowed token.

    Their rows have the same sums as in the whole matrix, and the others are 0. That needs a single row of logits.
    """
    parts = _parts(matrix, allowed) if allowed is not None and len(logits) == 1 else None
    if parts is None:
        yield
        return
    logits.fill(0)
    head.detail, head.number = parts.ctypes.data, len(parts)
    try:
        yield
    finally:
        head.detail, head.number = ctypes.addressof(matrix), 1


def _parts(matrix: abi.TiledMatrix, allowed: Flags) -> np.ndarray | None:
    """An array of `abi.Matrix`, or None where the whole matrix is as quick."""
    form = BY_NUMBER[matrix.format]
    allowed = allowed[: matrix.rows]
    if np.count_nonzero(allowed) > MOST_ALLOWED * matrix.rows:
        return None
    is_needed = np.zeros(-(-matrix.rows // form.tile_rows), bool)
    is_needed[np.flatnonzero(allowed) // form.tile_rows] = True
    if not 0 < np.count_nonzero(is_needed) <= MOST_ALLOWED * len(is_needed):
        return None
    first, stop = np.flatnonzero(np.diff(is_needed, prepend=False, append=False)).reshape(-1, 2).T
    first_row = first * form.tile_rows
    parts = np.zeros(len(first), np.dtype(abi.TiledMatrix))
    parts["format"], parts["columns"] = matrix.format, matrix.columns
    parts["rows"] = np.minimum(stop * form.tile_rows, matrix.rows) - first_row
    parts["tiles"] = matrix.tiles + first * form.matrix_bytes(form.tile_rows, matrix.columns)
    parts["out"] = matrix.out + first_row * ctypes.sizeof(ctypes.c_float)
    if matrix.bias:
        parts["bias"] = matrix.bias + first_row * ctypes.sizeof(ctypes.c_float)
    return parts
