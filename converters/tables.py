"""Copies a model's embedding tables into a bundle, as they are."""

from converters.targets.writer import Conversion
from npu.bundle.manifest import Table

BATCH_ROWS = 4096


def tables_of(job: Conversion) -> dict[str, Table]:
    return {
        name: Table(file=f"{name}.bin", tensor_type=tensor.type.name, width=tensor.shape[1])
        for name, tensor in job.weights.tables.items()
    }


def write_tables(job: Conversion) -> None:
    advance = job.progress("Copying embeddings", sum(tensor.data.nbytes for tensor in job.weights.tables.values()))
    for name, table in tables_of(job).items():
        rows = job.weights.tables[name].data
        with (job.folder / table.file).open("wb") as file:
            for start in range(0, len(rows), BATCH_ROWS):
                advance(file.write(rows[start : start + BATCH_ROWS].data))
