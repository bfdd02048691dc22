"""How a layer is cut into the matmuls that one NPU core can run."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from npu.rknn.matmul.abi import BAND, MAX_PART
from npu.spec import ModelSpec
from npu.trace import MatrixShape

MAX_PIECE_ROWS = 4096  # Rockchip's documented limit
USUAL_PART = 2048
DESCRIPTORS_PER_CONTEXT = 4  # an estimate: the library allocates buffers of its own


class Stack(NamedTuple):
    """The shape of a matmul's matrices, one above the other."""

    rows: tuple[int, ...]  # padded, as are the columns
    columns: int
    experts: int = 0
    used: int = 1  # of the experts, by each token

    @classmethod
    def of(cls, spec: ModelSpec, shapes: Mapping[str, MatrixShape], names: Sequence[str]) -> "Stack":
        first, rows = shapes[names[0]], tuple(padded(shapes[name].rows) for name in names)
        experts = spec.all_layers[int(names[0].split(".")[1])].experts if first.experts else None
        return cls(rows, padded(first.columns), *((experts.count, experts.used) if experts else ()))

    @property
    def size(self) -> int:
        return sum(self.rows) * self.columns * (self.experts or 1)

    @property
    def work(self) -> int:
        """Multiply-adds for one token."""
        return sum(self.rows) * self.columns * self.used

    @property
    def token_bytes(self) -> int:
        """Of the buffers: the token in int8, and each part's results in int32."""
        return self.columns + 4 * sum(self.rows) * len(cut_columns(self.columns))

    def pieces(self, cores: int) -> int:
        return (self.experts or 1) * _pieces(self.rows, self.columns, cores)


@cache
def _pieces(rows: tuple[int, ...], columns: int, cores: int) -> int:
    return len(cut_columns(columns)) * len(cut_rows(rows, cores))


def padded(count: int) -> int:
    return -(-count // BAND) * BAND


def cut_columns(columns: int) -> list[range]:
    """Owners measure long parts as much slower. A slightly longer one is taken where that saves a part's results."""
    size = MAX_PART if -(-columns // MAX_PART) < -(-columns // USUAL_PART) else USUAL_PART
    return [range(first, min(first + size, padded(columns))) for first in range(0, columns, size)]


def cut_rows(rows: Sequence[int], cores: int) -> list[range]:
    """Matrices one above the other, in pieces of about equal size, and as many for each core."""
    bands = sum(map(padded, rows)) // BAND
    count = min(bands, cores * -(-bands * BAND // (cores * MAX_PIECE_ROWS)))
    return [range(*edges) for edges in pairwise(BAND * (bands * index // count) for index in range(count + 1))]
