"""Writes the `rknn` target's files: the `cpu` target's, and a graph for each dense layer that fits the NPU."""

import functools
import os
import shutil

from boards.profile import Board, known_boards
from common.errors import UserError
from converters.reading.weights import Weights
from converters.reference import draft_bundle
from converters.targets.cpu.writer import CpuWriter
from converters.targets.rknn.compiler import Compiler
from converters.targets.rknn.placement import place
from converters.targets.writer import Job
from npu.bundle.manifest import Offload
from npu.cpu.library import Kernels, instruction_sets, load_library
from npu.cpu.weights import MappedWeights
from npu.rknn.environment import TOOLKIT_VERSION, toolkit_python
from npu.rknn.graphs import INDEX_FILE, DenseLayer, Graph, GraphIndex, scaled_rows, slices
from npu.spec import ModelSpec


class RknnWriter(CpuWriter):
    def check_ready(self, board: Board) -> None:
        if not board.npu_cores:
            chips = " or ".join(name for name, known in known_boards().items() if known.npu_cores)
            raise UserError(f"the rknn target compiles for one chip; give --board {chips}")
        load_library()
        toolkit_python()

    def offloads(self, spec: ModelSpec, weights: Weights) -> tuple[Offload, ...]:
        return place(spec, weights, self.stored_bytes)

    def disk_bytes(self, spec: ModelSpec, weights: Weights) -> int:
        return super().disk_bytes(spec, weights) + sum(each.device_bytes for each in self.offloads(spec, weights))

    def write(self, job: Job) -> None:
        super().write(job)
        # From the bundle's own weights, as the simulator will build them.
        weights, kernels = MappedWeights(draft_bundle(job, job.folder)), Kernels(instruction_sets()[0], [0], True)
        shapes = {
            offload.weights: [job.weights.matrices[name].shape for name in offload.weights]
            for offload in self.offloads(job.spec, job.weights)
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
