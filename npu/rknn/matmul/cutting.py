"""How a layer is cut into the matmuls that one NPU core can run."""

from collections.abc import Sequence
from itertools import pairwise

from npu.rknn.matmul.abi import BAND, MAX_PART

MAX_PIECE_ROWS = 4096  # Rockchip's documented limit


def padded(count: int) -> int:
    return -(-count // BAND) * BAND


def cut_columns(columns: int) -> list[range]:
    """The NPU takes longer parts, but owners measure them as much slower."""
    return [range(first, min(first + MAX_PART, padded(columns))) for first in range(0, columns, MAX_PART)]


def cut_rows(rows: Sequence[int], cores: int) -> list[range]:
    """Matrices one above the other, in pieces of about equal size, and as many for each core."""
    bands = sum(map(padded, rows)) // BAND
    count = min(bands, cores * -(-bands * BAND // (cores * MAX_PIECE_ROWS)))
    return [range(*edges) for edges in pairwise(BAND * (bands * index // count) for index in range(count + 1))]
