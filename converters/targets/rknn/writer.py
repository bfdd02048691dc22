"""Writes the `rknn` target's files: the `cpu` target's, and an fp16 graph for each dense layer that fits the NPU.

The int8 path needs no file of its own: the board makes its weights from the `cpu` target's.
"""

import functools
import logging
import os
import shutil

from boards.profile import Board, known_boards
from common.errors import UserError
from converters.reading.weights import Weights
from converters.reference import unfinished_bundle
from converters.targets.cpu.writer import CpuWriter
from converters.targets.rknn.compiler import Compiler
from converters.targets.rknn.placement import place
from converters.targets.writer import Job, Writer
from npu.bundle.manifest import Offload
from npu.cpu.library import Kernels, instruction_sets, load_library
from npu.cpu.weights import MappedWeights
from npu.rknn.environment import TOOLKIT_VERSION, is_installed
from npu.rknn.graphs import INDEX_FILE, DenseLayer, Graph, GraphIndex, scaled_rows, slices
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

    def write(self, job: Job) -> None:
        if self._wants_graphs and not is_installed():
            log.warning(
                "Rockchip's toolkit is not set up, so the bundle gets no fp16 graphs, and the NPU will use int8 "
                "matmuls; run `edgellm setup rknn` to have both, or give --no-graphs"
            )
        super().write(job)
        if self._wants_graphs and is_installed():
            self._write_graphs(job)

    def _write_graphs(self, job: Job) -> None:
        # From the bundle's own weights, as the simulator will build them.
        weights, kernels = MappedWeights(unfinished_bundle(job, job.folder)), Kernels(instruction_sets()[0], [0], True)
        shapes = {
            offload.weights: [job.weights.matrices[name].shape for name in offload.weights]
            for offload in self.offloads(job.spec, job.weights)
            if offload.graph_bytes
        }
        spans = {names: list(slices(sum(rows for rows, _ in stack))) for names, stack in shapes.items()}
        advance = job.progress("Compiling", sum(rows * columns for stack in shapes.values() for rows, columns in stack))
        compiler, graphs = Compiler(job.board.name, job.checkpoints), {}

        def make(names: tuple[str, ...], start: int, stop: int) -> None:
            rows, factor = scaled_rows(kernels, weights, names, shapes[names][0][1], start, stop)
            graph = graphs[names, start] = Graph(file=f"{names[0]}.{start}.rknn", start=start, stop=stop, factor=factor)
            compiled = compiler.compile(graph.file, rows)
            try:
                os.link(compiled, job.folder / graph.file)
            except OSError:  # not every file system has hard links
                shutil.copyfile(compiled, job.folder / graph.file)
            advance(rows.size)

        compiler.run_all([functools.partial(make, names, *span) for names in spans for span in spans[names]])
        layers = tuple(
            DenseLayer(weights=names, columns=stack[0][1], graphs=tuple(graphs[names, at] for at, _ in spans[names]))
            for names, stack in shapes.items()
        )
        index = GraphIndex(chip=job.board.name, toolkit_version=TOOLKIT_VERSION, layers=layers)
        (job.folder / INDEX_FILE).write_bytes(index.model_dump_json().encode())


WRITER = RknnWriter()
