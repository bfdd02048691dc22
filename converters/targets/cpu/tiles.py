"""Packs rows into the tiles that npu/cpu/kernels/formats.h describes and generic/unpack.h reads."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu.arrays import Bytes
from npu.cpu.formats import BLOCK, Format

VECTORS = 8  # in a block


class Spans(NamedTuple):
    """Each array has one row for each span of each matrix row, in order."""

    header: list[NDArray[Any]]  # a column is one field of the header
    codes: Bytes


def float_tiles(form: Format, rows: Bytes) -> Bytes:
    return _interleaved(form, rows.view(f"u{form.bits // 8}").reshape(-1, 1), len(rows)).ravel()


def quantised_tiles(form: Format, spans: Spans, rows: int) -> Bytes:
    words = _packed(spans.codes.reshape(-1, BLOCK).view(np.uint32), form.bits).reshape(len(spans.codes), -1)
    return np.concatenate([_interleaved(form, fields, rows) for fields in (*spans.header, words)], axis=2).ravel()


def _interleaved(form: Format, fields: NDArray[Any], rows: int) -> Bytes:
    """[tiles, spans, bytes], with each field's values for a tile's rows side by side. Rows of zeros fill the last."""
    by_row = fields.reshape(rows, -1, fields.shape[1])
    if missing := -rows % form.tile_rows:
        by_row = np.pad(by_row, ((0, missing), (0, 0), (0, 0)))
    tiles = np.ascontiguousarray(by_row.reshape(-1, form.tile_rows, *by_row.shape[1:]).transpose(0, 2, 3, 1))
    return tiles.reshape(*tiles.shape[:2], -1).view(np.uint8)


def _packed(words: NDArray[np.uint32], bits: int) -> NDArray[np.uint32]:
    """Takes [blocks, 8] words of four codes, and returns [blocks, bits]."""
    if bits == 8:
        return words
    if bits == 6:
        fours = words.reshape(-1, 4)
        tops = fours[:, 3:] << np.array([6, 4, 2], np.uint32) & np.uint32(0xC0C0C0C0)
        return np.asarray(fours[:, :3] | tops, np.uint32).reshape(-1, 6)
    low = words & np.uint32(0x0F0F0F0F)
    nibbles = low[:, 0::2] | low[:, 1::2] << np.uint32(4)
    if bits == 4:
        return np.asarray(nibbles, np.uint32)
    fifths = (words >> np.uint32(4) & np.uint32(0x01010101)) << np.arange(VECTORS, dtype=np.uint32)
    return np.column_stack([nibbles, np.bitwise_or.reduce(fifths, axis=1)])
