"""An output head's coarse copy, with which a step finds the top logits. kernels/coarse.h has its layout."""

import ctypes
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npu.arrays import Bytes, Floats
from npu.cpu import abi
from npu.cpu.formats import BY_NUMBER
from npu.executor import TopTokens

COARSE_FILES = {"output": "coarse_head.bin", "drafter.output": "coarse_drafter_head.bin"}  # by the head's name
DIRECTIONS, ROTATION, TILE_ROWS, TILE_HEADER_BYTES = 16, 64, 8, 224
MAX_TOP = 128  # for more, the whole head is about as quick
# How far a logit may lie above its estimate and still be found, in deviations of the estimate's error.
# The last of many tokens hardly matters, and the first of them is then far above the line.
MARGINS = {1: 4.5, 40: 3.5}
DRAFT_MARGIN = 2.0
# A draft is sought among the first tokens, which tokenizers give the commonest, and in each run with a token in use.
COMMON_BYTES, LEAST_COMMON_TOKENS, SEARCH_RUN = 32 << 20, 32_768, 256
READ_AHEAD_BYTES = 1 << 17  # the system takes no more at once


class Basis(NamedTuple):
    """What conversion has learnt of the hidden states. The file begins with these arrays."""

    mean: Floats  # [columns]
    balances: Floats  # [columns]: they multiply the head's channels, and divide a hidden state's
    spreads: Floats  # [DIRECTIONS]: the same for the directions
    directions: Floats  # [DIRECTIONS, columns], orthonormal

    def to_bytes(self) -> bytes:
        return b"".join(np.asarray(array, "<f4").tobytes() for array in self)


def tile_bytes(columns: int) -> int:
    return TILE_HEADER_BYTES + columns * TILE_ROWS // 4


def coarse_bytes(rows: int, columns: int) -> int:
    """0 for a head that can have no coarse copy."""
    return 0 if columns % ROTATION else _offsets(columns)[-1] + -(-rows // TILE_ROWS) * tile_bytes(columns)


def describe(head: abi.TiledMatrix, address: int) -> abi.ShortlistOp:
    """For a coarse copy whose file lies at that address."""
    *basis, tiles = (address + offset for offset in _offsets(head.columns))
    return abi.ShortlistOp(head, tiles, *basis)


def _offsets(columns: int) -> list[int]:
    return [4 * int(floats) for floats in np.cumsum([0, columns, columns, DIRECTIONS, DIRECTIONS * columns])]


class Shortlist:
    def __init__(
        self, coarse: Bytes, head: abi.TiledMatrix, place: tuple[Path, int], scale: float, softcap: float
    ) -> None:
        """`place` is the file and the offset of the head's exact tiles."""
        self._bytes = coarse
        self._detail = detail = describe(head, self._bytes.ctypes.data)
        detail.file, detail.head_offset = os.open(place[0], os.O_RDONLY), place[1]
        detail.logit_scale, detail.softcap = scale, softcap
        weakref.finalize(self, os.close, detail.file)
        common = max(LEAST_COMMON_TOKENS, COMMON_BYTES // tile_bytes(head.columns) * TILE_ROWS)
        self._is_searched = np.arange(0, head.rows, SEARCH_RUN) < common

    def note(self, tokens: Sequence[int]) -> None:
        """Drafts may use these tokens and their neighbours from now on, so they follow the users' languages."""
        self._is_searched[[token // SEARCH_RUN for token in tokens if token < self._detail.head.rows]] = True

    @property
    def exact_bytes_read(self) -> int:
        """So far."""
        form = BY_NUMBER[self._detail.head.format]
        return int(self._detail.tiles_read) * form.matrix_bytes(form.tile_rows, self._detail.head.columns)

    def read_ahead(self) -> None:
        """Asks for the exact tiles to be cached, or the first answer would fetch them from the disk one by one."""
        detail = self._detail
        size = BY_NUMBER[detail.head.format].matrix_bytes(detail.head.rows, detail.head.columns)
        for offset in range(detail.head_offset, detail.head_offset + size, READ_AHEAD_BYTES):
            os.posix_fadvise(detail.file, offset, READ_AHEAD_BYTES, os.POSIX_FADV_WILLNEED)

    @contextmanager
    def in_place_of(self, head: abi.Op, top: TopTokens, rows: int) -> Iterator[None]:
        """Meanwhile the head's operation gives the finished logits, so those after it must be left out."""
        detail, lists = self._detail, top.ignored or [()] * rows
        ignored = np.fromiter(chain.from_iterable(lists), np.int64)
        starts = np.cumsum([0, *map(len, lists)], dtype=np.int64)
        if len(lists) != rows or not 0 < top.count <= MAX_TOP:
            raise ValueError(f"cannot find the top {top.count} of {rows} rows, with {len(lists)} lists to ignore")
        detail.ignored, detail.ignored_starts = ignored.ctypes.data, starts.ctypes.data
        detail.count, detail.limit = top.count, top.limit or detail.head.rows
        detail.margin = DRAFT_MARGIN if top.is_for_draft else np.interp(top.count, [*MARGINS], [*MARGINS.values()])
        searched = np.flatnonzero(self._is_searched).astype(np.int64)
        detail.searched, detail.searched_count = searched.ctypes.data if top.is_for_draft else None, len(searched)
        before = head.kind, head.detail
        head.kind, head.detail = abi.Kind.SHORTLIST, ctypes.addressof(detail)
        try:
            yield
        finally:
            head.kind, head.detail = before
