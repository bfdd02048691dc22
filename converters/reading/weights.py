"""A model's weights, under the names that the forward pass uses."""

from dataclasses import dataclass, field, replace

from converters.reading.header import Tensor
from npu.arrays import Bytes, Floats, Indices


@dataclass(frozen=True)
class Matrix:
    """Some rows of a tensor, in some order."""

    tensor: Tensor
    rows: Indices
    bias: Floats | None = None
    count: int = 1  # of experts, whose rows follow one another
    is_head: bool = False  # it makes the logits

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.tensor.shape[-1]

    @property
    def nbytes(self) -> int:
        return len(self.rows) * int(self.tensor.data.shape[1])

    def blocks(self, start: int, stop: int) -> Bytes:
        return self.tensor.data[self.rows[start:stop]]

    def select(self, rows: Indices) -> "Matrix":
        return replace(self, rows=self.rows[rows], bias=None if self.bias is None else self.bias[rows])


@dataclass(frozen=True)
class Weights:
    tables: dict[str, Tensor] = field(default_factory=dict)
    matrices: dict[str, Matrix] = field(default_factory=dict)
    vectors: dict[str, Floats] = field(default_factory=dict)  # and convolutions, as [taps, channels]

    @property
    def expert_matrices(self) -> list[Matrix]:
        return [matrix for matrix in self.matrices.values() if matrix.count > 1]
