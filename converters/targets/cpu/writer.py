"""Writes the `cpu` target's files."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from gguf import GGMLQuantizationType as Quant

from converters.parallel import in_parallel
from converters.reading.model_file import decode
from converters.reading.weights import Matrix, Weights
from converters.targets.cpu.spans import stored_format, take_apart
from converters.targets.cpu.tiles import float_tiles, quantised_tiles
from converters.targets.writer import Conversion, Writer
from npu.arrays import Bytes
from npu.cpu.formats import FORMATS, Format
from npu.cpu.weights import ALIGNMENT, INDEX_FILE, WEIGHTS_FILE, StoredMatrix, StoredVector, WeightIndex
from npu.spec import ModelSpec

BATCH_WEIGHTS = 1 << 20


class CpuWriter(Writer):
    keeps_drafters = True

    def __init__(self, stage: str = "Converting") -> None:
        self._stage = stage

    def stored_bytes(self, matrix: Matrix) -> int:
        rows, columns = matrix.shape
        return matrix.count * FORMATS[stored_format(matrix)].matrix_bytes(rows // matrix.count, columns)

    def disk_bytes(self, spec: ModelSpec, weights: Weights) -> int:
        return sum(map(self.stored_bytes, weights.matrices.values()))

    def write(self, job: Conversion) -> None:
        matrices, advance = job.weights.matrices, job.stage(self._stage)
        biases = {f"{name}.bias": matrix.bias for name, matrix in matrices.items() if matrix.bias is not None}
        index = WeightIndex(matrices={}, vectors={})
        with (job.folder / WEIGHTS_FILE).open("wb") as file:
            for name, vector in (job.weights.vectors | biases).items():
                index.vectors[name] = StoredVector(offset=_align(file), size=vector.size)
                file.write(np.asarray(vector, "<f4").tobytes())
            formats = {name: stored_format(matrix) for name, matrix in matrices.items()}
            batches = [batch for name in matrices for batch in _batches(name, matrices[name], FORMATS[formats[name]])]
            for (name, matrix, _, start, stop), tiles in zip(batches, in_parallel(_tiles, batches), strict=True):
                rows, columns = matrix.shape
                if start == 0:
                    index.matrices[name] = StoredMatrix(
                        offset=_align(file),
                        format=formats[name],
                        rows=rows // matrix.count,
                        columns=columns,
                        count=matrix.count,
                    )
                file.write(tiles.data)
                advance((stop - start) * matrix.nbytes // rows)
        (job.folder / INDEX_FILE).write_bytes(index.model_dump_json().encode())


def _align(file: BinaryIO) -> int:
    file.write(bytes(-file.tell() % ALIGNMENT))
    return file.tell()


class _Rows(NamedTuple):
    name: str
    matrix: Matrix
    form: Format
    start: int
    stop: int


def _batches(name: str, matrix: Matrix, form: Format) -> Iterator[_Rows]:
    """Whole tiles, except at the end of the matrix or of an expert."""
    rows, columns = matrix.shape
    each, step = rows // matrix.count, form.tile_rows * max(1, BATCH_WEIGHTS // columns // form.tile_rows)
    for first in range(0, rows, each):
        for start in range(first, first + each, step):
            yield _Rows(name, matrix, form, start, min(start + step, first + each))


def _tiles(batch: _Rows) -> Bytes:
    form, tensor, rows = batch.form, batch.matrix.tensor, batch.matrix.blocks(batch.start, batch.stop)
    if not form.is_float:
        return quantised_tiles(form, take_apart(tensor, rows), len(rows))
    decode(tensor, rows)  # refuses NaN
    if tensor.type == Quant.F32 and form.bits == 16:
        rows = np.ascontiguousarray(rows.view(np.uint16)[:, 1::2]).view(np.uint8)
    return float_tiles(form, rows)


WRITER = CpuWriter()
