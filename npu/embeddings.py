"""Embedding tables stay quantised on disk; only the rows in use are read."""

import os
import weakref
from collections.abc import Mapping, Sequence

import gguf
import numpy as np

from npu.arrays import Floats
from npu.bundle.manifest import Table
from npu.bundle.reader import Bundle
from npu.executor import Batch
from npu.forward import TOKEN_TABLE, table_widths
from npu.spec import ModelSpec


class EmbeddingTable:
    """It reads and does not map, since a fault would make the row's neighbours resident too."""

    def __init__(self, bundle: Bundle, table: Table) -> None:
        self._rows = bundle.manifest.spec.vocabulary_size
        try:
            self._type = gguf.GGMLQuantizationType[table.tensor_type]
            (self._row_bytes,) = gguf.quant_shape_to_byte_shape([table.width], self._type)
            if bundle.file(table.file).stat().st_size != self._rows * self._row_bytes:
                raise ValueError(table.file)
        except (KeyError, ValueError) as error:
            raise bundle.damaged(f"{table.file} is not the table that the manifest describes") from error
        self._file = os.open(bundle.file(table.file), os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        os.posix_fadvise(self._file, 0, 0, os.POSIX_FADV_RANDOM)

    def gather(self, tokens: Sequence[int]) -> Floats:
        if not all(0 <= token < self._rows for token in tokens):
            raise ValueError(f"a token is outside the vocabulary of {self._rows}")
        data = b"".join(os.pread(self._file, self._row_bytes, int(token) * self._row_bytes) for token in tokens)
        return gguf.dequantize(np.frombuffer(data, np.uint8).reshape(len(tokens), self._row_bytes), self._type)


def open_tables(bundle: Bundle) -> dict[str, EmbeddingTable]:
    tables = bundle.manifest.tables
    if {name: table.width for name, table in tables.items()} != table_widths(bundle.manifest.spec):
        raise bundle.damaged("its embedding tables are not those that the model needs")
    return {name: EmbeddingTable(bundle, table) for name, table in tables.items()}


def embed(tables: Mapping[str, EmbeddingTable], spec: ModelSpec, batch: Batch) -> dict[str, Floats]:
    """Each table's rows for the batch. A picture's are not to be scaled, so they undo the forward pass's factor."""
    embedded = {name: table.gather(batch.tokens) for name, table in tables.items()}
    if batch.rows:
        replaced = embedded[TOKEN_TABLE] = embedded[TOKEN_TABLE].copy()  # a table of floats gives a read-only view
        for start, rows in batch.rows.items():
            replaced[start : start + len(rows)] = rows / np.float32(spec.embedding_scale)
    return embedded
