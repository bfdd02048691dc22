"""Writes the `cpu` target's files."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from converters.reading.model_file import decode
from converters.reading.weights import Matrix, Weights
from converters.targets.cpu.spans import format_for, take_apart
from converters.targets.cpu.tiles import float_tiles, quantised_tiles
from converters.targets.writer import Job, Writer
from npu.arrays import Bytes
from npu.cpu.formats import FORMATS
from npu.cpu.weights import ALIGNMENT, INDEX_FILE, WEIGHTS_FILE, StoredMatrix, StoredVector, WeightIndex
from npu.spec import ModelSpec

BATCH_WEIGHTS = 1 << 20


class CpuWriter(Writer):
    keeps_drafters = True

    def __init__(self, stage: str = "Converting") -> None:
        self._stage = stage

    def stored_bytes(self, matrix: Matrix) -> int:
        rows, columns = matrix.shape
        return matrix.count * FORMATS[format_for(matrix.tensor.type)].matrix_bytes(rows // matrix.count, columns)

    def disk_bytes(self, spec: ModelSpec, weights: Weights) -> int:
        return sum(map(self.stored_bytes, weights.matrices.values()))

    def write(self, job: Job) -> None:
        matrices, advance = job.weights.matrices, job.stage(self._stage)
        biases = {f"{name}.bias": matrix.bias for name, matrix in matrices.items() if matrix.bias is not None}
        index = WeightIndex(matrices={}, vectors={})
        with (job.folder / WEIGHTS_FILE).open("wb") as file:
            for name, vector in (job.weights.vectors | biases).items():
                index.vectors[name] = StoredVector(offset=_align(file), size=vector.size)
                file.write(np.asarray(vector, "<f4").tobytes())
            for name, matrix in matrices.items():
                rows, columns = matrix.shape
                index.matrices[name] = StoredMatrix(
                    offset=_align(file),
                    format=format_for(matrix.tensor.type),
                    rows=rows // matrix.count,
                    columns=columns,
                    count=matrix.count,
                )
                for batch in _batches(matrix):
                    file.write(_tiles(matrix, batch).data)
                    advance(batch.nbytes)
        (job.folder / INDEX_FILE).write_bytes(index.model_dump_json().encode())


def _align(file: BinaryIO) -> int:
    file.write(bytes(-file.tell() % ALIGNMENT))
    return file.tell()


def _batches(matrix: Matrix) -> Iterator[Bytes]:
    """Whole tiles, except at the end of the matrix or of an expert."""
    rows, columns = matrix.shape
    each, tile_rows = rows // matrix.count, FORMATS[format_for(matrix.tensor.type)].tile_rows
    step = tile_rows * max(1, BATCH_WEIGHTS // columns // tile_rows)
    for first in range(0, rows, each):
        for start in range(first, first + each, step):
            yield matrix.blocks(start, min(start + step, first + each))


def _tiles(matrix: Matrix, rows: Bytes) -> Bytes:
    form = FORMATS[format_for(matrix.tensor.type)]
    if form.is_float:
        decode(matrix.tensor, rows)  # refuses NaN
        return float_tiles(form, rows)
    return quantised_tiles(form, take_apart(matrix.tensor, rows), len(rows))


WRITER = CpuWriter()
