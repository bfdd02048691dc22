"""Puts a layer on the NPU: makes its contexts and buffers, packs its weights, and verifies each new shape."""

import ctypes
import hashlib
from collections.abc import Hashable, Sequence
from ctypes import c_int32
from typing import NamedTuple

import numpy as np

from common.errors import DeviceError
from npu.arrays import Floats
from npu.cpu.abi import TiledMatrix
from npu.cpu.library import Kernels
from npu.rknn.matmul import abi
from npu.rknn.matmul.cutting import DESCRIPTORS_PER_CONTEXT, cut_columns, cut_rows
from npu.rknn.matmul.runtime import Context, Runtime, describe_shape, describe_status


class ProjectionGroup(NamedTuple):
    """Projections of one value."""

    name: str
    matrices: Sequence[TiledMatrix]
    batches: tuple[int, ...]  # the token counts that get contexts, rising
    least_tokens: int
    domain: int

    def cut(self, cores: int) -> tuple[list[range], list[range]]:
        return cut_columns(self.matrices[0].columns), cut_rows([matrix.rows for matrix in self.matrices], cores)

    def descriptors(self, cores: int) -> int:
        parts, pieces = self.cut(cores)
        return len(parts) * len(pieces) * (1 + len(self.batches) * DESCRIPTORS_PER_CONTEXT)


class LayerLoader:
    """It keeps alive all that its layers point to."""

    def __init__(self, runtime: Runtime, kernels: Kernels, cores: Sequence[int]) -> None:
        self.verified: set[tuple[int, int, int, int]] = set()  # tokens, columns, rows and core
        self._runtime, self._kernels, self._cores = runtime, kernels, cores
        self._shared: dict[Hashable, abi.Buffer] = {}
        self._kept: list[object] = []
        self._turn = 0  # a layer with fewer pieces than there are cores leaves the others to the next

    def load(self, layer: ProjectionGroup) -> abi.Int8Layer:
        """A failure leaves nothing of this layer behind, and the others whole."""
        shared, kept = dict(self._shared), len(self._kept)
        try:
            with self._runtime.undone_on_error():
                return self._load(layer)
        except BaseException:
            self._shared, self._kept = shared, self._kept[:kept]
            raise

    def _load(self, layer: ProjectionGroup) -> abi.Int8Layer:
        columns, rows = layer.cut(len(self._cores))
        signs = _signs(layer.name, columns[-1].stop)
        parts = (abi.MatmulPart * len(columns))()
        contexts = []
        for index, (part, span) in enumerate(zip(parts, columns, strict=True)):
            scales = np.zeros(rows[-1].stop, np.float32), np.zeros(abi.MAX_BATCH, np.float32)
            part.first_column, part.columns, part.signs = span.start, len(span), signs[span.start :].ctypes.data
            part.row_scales, part.token_scales = (array.ctypes.data for array in scales)
            part.pieces = (abi.MatmulPiece * len(rows))()
            contexts.append([self._make_piece(part, (index, at), rows[at], layer) for at in range(len(rows))])
            self._kept.append(scales)
        counts = len(layer.batches), len(columns), len(rows)
        loaded = abi.Int8Layer(ctypes.pointer(self._runtime.npu), parts, layer.batches, *counts)
        self._kept += [signs, loaded]
        if not abi.pack(
            self._kernels.runtime, loaded, (TiledMatrix * len(layer.matrices))(*layer.matrices), len(layer.matrices)
        ):
            raise MemoryError
        for index, part in enumerate(parts):
            for at, by_batch in enumerate(contexts[index]):
                piece = part.pieces[at]
                self._runtime.flush(piece.b)
                for batch, context in enumerate(by_batch):
                    self._runtime.bind(context, part.a[batch], piece.b, piece.c[batch])
                    self._verify(loaded, index, at, batch)
        return loaded

    def _make_piece(
        self, part: abi.MatmulPart, place: tuple[int, int], rows: range, layer: ProjectionGroup
    ) -> list[Context]:
        piece, core = part.pieces[place[1]], self._cores[self._turn % len(self._cores)]
        self._turn += 1
        piece.first_row, piece.rows, piece.core = rows.start, len(rows), core
        piece.column_sums = (c_int32 * part.columns)()
        contexts = [
            self._runtime.create(tokens, part.columns, len(rows), core, layer.domain) for tokens in layer.batches
        ]
        piece.b = self._runtime.allocate(contexts[0], contexts[0].b.size)
        for batch, (tokens, context) in enumerate(zip(layer.batches, contexts, strict=True)):
            piece.contexts[batch] = context.handle
            part.a[batch] = self._share(("A", layer.domain, place[0], tokens, part.columns), context, context.a.size)
            piece.c[batch] = self._share(("C", layer.domain, place, tokens, len(rows)), context, context.c.size)
        return contexts

    def _share(self, key: Hashable, context: Context, size: int) -> abi.Buffer:
        """Layers run one at a time. A sync covers a whole buffer, so each shape in each domain has its own."""
        if key not in self._shared:
            self._shared[key] = self._runtime.allocate(context, size)
        return self._shared[key]

    def _verify(self, layer: abi.Int8Layer, part: int, at: int, batch: int) -> None:
        piece = layer.parts[part].pieces[at]
        shape = layer.batches[batch], layer.parts[part].columns, piece.rows
        if (*shape, piece.core) in self.verified:
            return
        if status := abi.verify(self._kernels.runtime, layer, part, at, batch):
            cause = f"{describe_status(status)} for a matmul of {describe_shape(*shape)}"
            raise DeviceError(f"the NPU's core {piece.core} gave {cause}")
        self.verified.add((*shape, piece.core))


def _signs(name: str, count: int) -> Floats:
    """From the layer's name, so that results are the same at every start."""
    bits = np.frombuffer(hashlib.shake_128(name.encode()).digest(count), np.uint8) & 1
    return 1 - 2 * bits.astype(np.float32)
