"""Writes the `rknn` target's files: the `cpu` target's, and an fp16 graph for each dense layer that fits the NPU.

The int8 path needs no file of its own: the board makes its weights from the `cpu` target's.
"""

import logging

from boards.profile import Board, known_boards
from common.errors import UserError
from converters.reading.weights import Weights
from converters.targets.cpu.writer import CpuWriter
from converters.targets.rknn.graphs import write_graphs
from converters.targets.rknn.placement import place
from converters.targets.writer import Conversion, Writer
from npu.bundle.manifest import Offload
from npu.cpu.library import load_library
from npu.rknn.environment import is_installed
from npu.spec import ModelSpec

log = logging.getLogger(__name__)


class RknnWriter(CpuWriter):
    def __init__(self, wants_graphs: bool = True) -> None:
        super().__init__()
        self._wants_graphs = wants_graphs

    def without_graphs(self) -> Writer:
        return RknnWriter(wants_graphs=False)

    def check_ready(self, board: Board) -> None:
        if not board.npu_cores:
            chips = " or ".join(name for name, known in known_boards().items() if known.npu_cores)
            raise UserError(f"the rknn target compiles for one chip; give --board {chips}")
        load_library()

    def offloads(self, spec: ModelSpec, weights: Weights) -> tuple[Offload, ...]:
        return place(spec, weights, self.stored_bytes, with_graphs=self._wants_graphs and is_installed())

    def disk_bytes(self, spec: ModelSpec, weights: Weights) -> int:
        return super().disk_bytes(spec, weights) + sum(each.graph_bytes for each in self.offloads(spec, weights))

    def write(self, job: Conversion) -> None:
        if self._wants_graphs and not is_installed():
            log.warning(
                "Rockchip's toolkit is not set up, so the bundle gets no fp16 graphs, and the NPU will use int8 "
                "matmuls; run `edgellm setup rknn` to have both, or give --no-graphs"
            )
        super().write(job)
        if self._wants_graphs and is_installed():
            offloads = self.offloads(job.spec, job.weights)
            write_graphs(job, job.weights, [offload.weights for offload in offloads if offload.graph_bytes])


WRITER = RknnWriter()
