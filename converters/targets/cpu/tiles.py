"""Packs rows into the tiles that npu/cpu/kernels/formats.h describes and generic/unpack.h reads."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npu.arrays import Bytes
from npu.cpu.formats import Format

VECTORS = 8  # in a block

# Bytes in words of four, as [words of a span, spans]. NumPy is quick along the long axis, and slow along the short one.
Planes = NDArray[np.uint32]


class Spans(NamedTuple):
    """Each span of each matrix row, in order."""

    header: list[NDArray[Any]]  # each [spans, fields]
    codes: Planes


def planes_of(data: Bytes) -> Planes:
    return np.ascontiguousarray(data.view(np.uint32).T)


def each_byte(value: int) -> np.uint32:
    return np.uint32(value * 0x01010101)


def float_tiles(form: Format, rows: Bytes) -> Bytes:
    return interleaved([rows.view(f"u{form.bits // 8}").reshape(1, -1)], len(rows), form.tile_rows)


def quantised_tiles(form: Format, spans: Spans, rows: int) -> Bytes:
    count = spans.codes.shape[1]
    words = _packed(spans.codes.reshape(-1, VECTORS, count), form.bits).reshape(-1, count)
    return interleaved([*(fields.T for fields in spans.header), words], rows, form.tile_rows)


def interleaved(groups: list[NDArray[Any]], rows: int, tile_rows: int) -> Bytes:
    """Takes [fields, spans] arrays, and lays a field's values for a tile's rows side by side. Zeros fill the last."""
    tiles, spans = -(-rows // tile_rows), groups[0].shape[1] // rows
    out = np.empty((tiles, spans, sum(tile_rows * len(group) * group.itemsize for group in groups)), np.uint8)
    at = 0
    for group in groups:
        by_row = group.reshape(len(group), rows, spans)
        if missing := -rows % tile_rows:
            by_row = np.pad(by_row, ((0, 0), (0, missing), (0, 0)))
        size = tile_rows * len(group) * group.itemsize
        place = out[:, :, at : at + size].view(group.dtype).reshape(tiles, spans, len(group), tile_rows, copy=False)
        by_tile = by_row.reshape(len(group), tiles, tile_rows, spans)
        for row in range(tile_rows):  # or NumPy's inner loop would be this short one
            place[..., row] = by_tile[:, :, row].transpose(1, 2, 0)
        at += size
    return out.ravel()


def _packed(words: Planes, bits: int) -> Planes:
    """Takes [blocks, 8, spans] words of four codes, and returns `bits` words for each block."""
    if bits == 8:
        return words
    if bits == 6:
        fours = words.reshape(-1, 4, words.shape[-1])
        tops = fours[:, 3:] << np.array([[6], [4], [2]], np.uint32) & each_byte(0xC0)
        return np.asarray(fours[:, :3] | tops, np.uint32)
    low = words if bits == 4 else words & each_byte(0x0F)
    nibbles = np.asarray(low[:, 0::2] | low[:, 1::2] << np.uint32(4), np.uint32)
    if bits == 4:
        return nibbles
    fifths = (words >> np.uint32(4) & each_byte(1)) << np.arange(VECTORS, dtype=np.uint32)[:, None]
    return np.concatenate([nibbles, np.bitwise_or.reduce(fifths, axis=1, keepdims=True)], axis=1)
