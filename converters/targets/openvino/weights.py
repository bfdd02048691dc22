"""Matmuls whose weights stay compressed, in the patterns that OpenVINO's plugins recognise."""

import mmap
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant
from numpy.typing import NDArray

from converters.reading import blocks
from converters.reading.model_file import decode, require_finite
from converters.reading.weights import Matrix
from npu.arrays import Bytes
from npu.openvino.runtime import opset, ov

BATCH_WEIGHTS = 1 << 22
ALIGNMENT = 64
MOST_ZERO_POINT = 2.0**15
CODE_ELEMENTS = {4: ov.Type.i4, 8: ov.Type.i8}
FLOAT_ELEMENTS = {Quant.F32: ov.Type.f32, Quant.F16: ov.Type.f16, Quant.BF16: ov.Type.bf16}


def stored_bytes(matrix: Matrix) -> int:
    """At most this many."""
    rows, columns = matrix.shape
    if matrix.tensor.type in FLOAT_ELEMENTS:
        return rows * int(matrix.tensor.data.shape[1])
    layout = blocks.layout_of(matrix.tensor.type)
    return rows * (columns * layout.bits // 8 + 4 * columns // layout.group)


class WeightStore:
    """Keeps repacked weights in a mapped scratch file, so that memory does not grow with the model."""

    def __init__(self, scratch: IO[bytes], matrices: Iterable[Matrix], advance: Callable[[int], None]) -> None:
        self._scratch = scratch
        self._advance = advance
        # One mapping of a sparse file, since each mapping holds a descriptor. Writes go through the file,
        # where a full disk is an error and not a signal.
        scratch.truncate(sum(stored_bytes(matrix) + 3 * ALIGNMENT for matrix in matrices))
        self._mapped = np.frombuffer(mmap.mmap(scratch.fileno(), 0), np.uint8)

    def multiply(self, x: ov.Node, stack: list[Matrix], factor: float = 1) -> ov.Node:
        """x · (factor * stack)ᵀ, for matrices of one type, one above the other."""
        rows, columns = sum(len(matrix.rows) for matrix in stack), stack[0].shape[1]
        if stack[0].tensor.type in FLOAT_ELEMENTS:
            return matmul(x, self._floats(stack, (rows, columns), factor))
        layout, start = blocks.layout_of(stack[0].tensor.type), self._begin()
        groups = columns // layout.group
        scales, offsets = [], []
        for matrix, batch in self._batches(stack):
            unpacked = blocks.unpack(matrix.tensor, batch)
            self._write_codes(unpacked.codes, layout.bits)
            scales.append(as_halves(matrix, unpacked.scales * np.float32(factor)))
            if unpacked.offsets is not None:
                offsets.append(as_halves(matrix, unpacked.offsets * np.float32(factor)))
        packed = self._constant(start, CODE_ELEMENTS[layout.bits], (rows, groups, layout.group))
        weights = opset.multiply(opset.convert(packed, ov.Type.f16), self._stored(scales, (rows, groups, 1)))
        main = matmul(x, opset.reshape(weights, [rows, columns], False))
        return self._with_offsets(main, x, offsets, (rows, groups, layout.group))

    def stacked(self, matrix: Matrix, factor: float) -> ov.Node:
        """factor * matrix, as [experts, rows, columns]. Experts can have no second matmul, so they have zero points."""
        shape = matrix.count, matrix.shape[0] // matrix.count, matrix.shape[1]
        if matrix.tensor.type in FLOAT_ELEMENTS:
            return self._floats([matrix], shape, factor)
        layout, start = blocks.layout_of(matrix.tensor.type), self._begin()
        grouped = (*shape[:2], shape[2] // layout.group)
        scales, zero_points = [], []
        for _, batch in self._batches([matrix]):
            codes, own_scales, offsets = blocks.unpack(matrix.tensor, batch)
            if offsets is not None:
                is_flat = abs(offsets) >= MOST_ZERO_POINT * abs(own_scales)  # all its weights are its offset
                codes[is_flat], own_scales = 0, np.where(is_flat, offsets, own_scales)
                zero_points.append(as_halves(matrix, -offsets / np.where(own_scales, own_scales, 1)))
            self._write_codes(codes, layout.bits)
            scales.append(as_halves(matrix, own_scales * np.float32(factor)))
        weights = opset.convert(
            self._constant(start, CODE_ELEMENTS[layout.bits], (*grouped, layout.group)), ov.Type.f16
        )
        if zero_points:
            weights = opset.subtract(weights, self._stored(zero_points, (*grouped, 1)))
        return opset.reshape(opset.multiply(weights, self._stored(scales, (*grouped, 1))), list(shape), False)

    def _floats(self, stack: list[Matrix], shape: tuple[int, ...], factor: float) -> ov.Node:
        """F32 becomes BF16 where that loses nothing. `factor` is a power of two."""
        kind, start = stack[0].tensor.type, self._begin()
        if kind == Quant.F32 and not any(matrix.tensor.data.view(np.uint16)[:, ::2].any() for matrix in stack):
            kind = Quant.BF16
        for matrix, batch in self._batches(stack):
            values = decode(matrix.tensor, batch) * np.float32(factor)
            self._scratch.write((as_halves(matrix, values) if kind == Quant.F16 else gguf.quantize(values, kind)).data)
        return self._constant(start, FLOAT_ELEMENTS[kind], shape)

    def _with_offsets(
        self, main: ov.Node, x: ov.Node, offsets: list[NDArray[np.float16]], shape: tuple[int, int, int]
    ) -> ov.Node:
        """As zero points the offsets would bar the int8 kernels, and fail where a scale is zero."""
        if not offsets:
            return main
        rows, groups, group = shape
        sums = opset.reduce_sum(opset.reshape(x, [1, -1, groups, group], False), [3], False)
        return opset.add(main, matmul(sums, self._stored(offsets, (rows, groups))))

    def _batches(self, stack: list[Matrix]) -> Iterator[tuple[Matrix, Bytes]]:
        for matrix in stack:
            rows, columns = matrix.shape
            step = max(1, BATCH_WEIGHTS // columns)
            for start in range(0, rows, step):
                batch = matrix.blocks(start, start + step)
                yield matrix, batch
                self._advance(batch.nbytes)

    def _write_codes(self, signed: NDArray[np.int8], bits: int) -> None:
        codes = signed.view(np.uint8).ravel()
        self._scratch.write((codes if bits == 8 else codes[0::2] & 15 | codes[1::2] << 4).data)

    def _begin(self) -> int:
        self._scratch.write(bytes(-self._scratch.tell() % ALIGNMENT))
        return self._scratch.tell()

    def _stored(self, pieces: list[NDArray[np.float16]], shape: tuple[int, ...]) -> ov.Node:
        start = self._begin()
        self._scratch.writelines(piece.data for piece in pieces)
        return self._constant(start, ov.Type.f16, shape)

    def _constant(self, start: int, element: ov.Type, shape: tuple[int, ...]) -> ov.Node:
        """All that was written since `start`."""
        self._scratch.flush()
        written = self._mapped[start : self._scratch.tell()]
        return ov.op.Constant(ov.Tensor(written, ov.Shape(shape), element), shared_memory=True)


def matmul(x: ov.Node, weights: ov.Node) -> ov.Node:
    if weights.get_element_type() != ov.Type.f32:
        weights = opset.convert(weights, ov.Type.f32)
    return opset.matmul(x, weights, False, True)


def as_halves(matrix: Matrix, values: NDArray[Any]) -> NDArray[np.float16]:
    with np.errstate(all="ignore"):
        halves = values.astype(np.float16)
    require_finite(matrix.tensor, halves)
    return halves
