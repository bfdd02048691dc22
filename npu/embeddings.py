"""Embedding tables stay quantised on disk; only the rows in use are read."""

import mmap
from collections.abc import Sequence

import gguf
import numpy as np

from npu.arrays import Floats
from npu.bundle.manifest import Table
from npu.bundle.reader import Bundle


class EmbeddingTable:
    def __init__(self, bundle: Bundle, table: Table) -> None:
        try:
            self._type = gguf.GGMLQuantizationType[table.tensor_type]
            (row_bytes,) = gguf.quant_shape_to_byte_shape([table.width], self._type)
            with bundle.file(table.file).open("rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._rows = np.frombuffer(mapped, np.uint8).reshape(bundle.manifest.spec.vocabulary_size, row_bytes)
        except (KeyError, ValueError) as error:
            raise bundle.damaged(f"{table.file} is not the table that the manifest describes") from error
        mapped.madvise(mmap.MADV_RANDOM)

    def gather(self, tokens: Sequence[int]) -> Floats:
        return gguf.dequantize(self._rows[list(tokens)], self._type)
