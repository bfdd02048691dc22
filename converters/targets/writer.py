"""What a conversion asks of a target."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from boards.profile import Board
from common.errors import UserError
from converters.progress import Progress
from converters.reading.weights import Matrix, Weights
from npu.bundle.manifest import Offload
from npu.spec import ModelSpec


@dataclass(frozen=True)
class Conversion:
    spec: ModelSpec
    weights: Weights
    board: Board
    context: int
    folder: Path  # it becomes the bundle
    scratch: Path  # it is removed when the conversion ends
    checkpoints: Path  # it outlives a conversion that fails, and need not exist
    progress: Progress
    regroup: bool = False  # the `intel-npu` target rounds 4-bit weights again, in larger groups
    device_weights: Weights | None = None  # from `Writer.adapt`

    def stage(self, name: str) -> Callable[[int], None]:
        """A stage that advances by the bytes of each piece of a matrix that it has read."""
        return self.progress(name, sum(matrix.nbytes for matrix in self.weights.matrices.values()))


class Writer(ABC):
    keeps_drafters = False  # its executor can run a model's own

    @abstractmethod
    def stored_bytes(self, matrix: Matrix) -> int: ...

    @abstractmethod
    def disk_bytes(self, spec: ModelSpec, weights: Weights) -> int:
        """The most that `adapt` and `write` hold on disk."""

    @abstractmethod
    def write(self, job: Conversion) -> None: ...

    def check_ready(self, board: Board) -> None:  # noqa: B027
        """Refuses at once what would fail after a long wait."""

    def without_graphs(self) -> "Writer":
        raise UserError("--no-graphs is for the rknn target; leave it out")

    def adapt(self, job: Conversion) -> Weights | None:
        """The weights for an accelerator that cannot take the file's own."""
        return None

    def offloads(self, spec: ModelSpec, weights: Weights) -> tuple[Offload, ...]:
        """The layers that an accelerator holds beside the CPU's copy."""
        return ()
