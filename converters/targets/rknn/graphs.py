"""Compiles an fp16 graph for each of some matmuls, and writes their index."""

import functools
import os
import shutil
from collections.abc import Iterable

from converters.reading.weights import Weights
from converters.reference import unfinished_bundle
from converters.targets.rknn.compiler import Compiler
from converters.targets.writer import Conversion
from npu.cpu.library import Kernels, instruction_sets
from npu.cpu.weights import MappedWeights
from npu.rknn.environment import TOOLKIT_VERSION
from npu.rknn.graphs import INDEX_FILE, DenseLayer, Graph, GraphIndex, scaled_rows, slices


def write_graphs(job: Conversion, source: Weights, matmuls: Iterable[tuple[str, ...]], prefix: str = "") -> None:
    """From the bundle's own weights, whose files begin with `prefix`, as the simulator will build them."""
    weights, kernels = (
        MappedWeights(unfinished_bundle(job, job.folder), prefix),
        Kernels(instruction_sets()[0], [0], True),
    )
    shapes = {names: [source.matrices[name].shape for name in names] for names in matmuls}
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
    (job.folder / (prefix + INDEX_FILE)).write_bytes(index.model_dump_json().encode())
