"""Chooses the kernels' format for each GGUF type, and takes its blocks apart into that format's fields."""

from collections.abc import Callable
from typing import Any, cast

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant
from numpy.typing import NDArray

from converters.reading import blocks
from converters.reading.blocks import bit_fields
from converters.reading.header import Tensor
from converters.reading.model_file import decode, require_finite
from converters.reading.weights import Matrix
from converters.targets.cpu.tiles import Planes, Spans, each_byte, planes_of
from npu.arrays import Bytes
from npu.cpu.formats import BLOCK, FORMATS, FormatName

WIDENED: dict[Quant, FormatName] = {Quant.Q4_1: "Q5_1", Quant.Q3_K: "Q6_K", Quant.TQ1_0: "Q4_0", Quant.TQ2_0: "Q4_0"}


def format_for(tensor_type: Quant) -> FormatName:
    return cast(FormatName, tensor_type.name) if tensor_type.name in FORMATS else WIDENED.get(tensor_type, "Q8_0")


def stored_format(matrix: Matrix) -> FormatName:
    """Many F32 matrices were made from BF16, and lose nothing in it."""
    tensor = matrix.tensor
    if tensor.type == Quant.F32 and tensor.data.strides[0]:  # a header alone tells nothing of the values
        low_halves = tensor.data.view(np.uint16)[:, 0::2]
        if not (low_halves[0].any() or low_halves.any()):
            return "BF16"
    return format_for(tensor.type)


def take_apart(tensor: Tensor, rows: Bytes) -> Spans:
    if tensor.type in EXACT:
        spans = EXACT[tensor.type](rows.reshape(-1, gguf.GGML_QUANT_SIZES[tensor.type][1]))
    else:
        spans = _widened(tensor, rows)
    require_finite(tensor, spans.header[0])
    return spans


def _widened(tensor: Tensor, rows: Bytes) -> Spans:
    """Keeps the codes where a block of 32 has one scale. Finer groups are rounded to 8 bits."""
    if blocks.layout_of(tensor.type).group == BLOCK:
        codes, scales, _ = blocks.unpack(tensor, rows)
    else:
        values = decode(tensor, rows).reshape(-1, BLOCK)
        scales = np.abs(values).max(axis=1) / 127
        codes = np.rint(values / np.where(scales, scales, 1)[:, None]).astype(np.int8)
    centre = 8 if format_for(tensor.type) == "Q4_0" else 0
    with np.errstate(over="ignore"):
        return Spans([scales.astype(np.float16)[:, None]], planes_of((codes + np.int8(centre)).view(np.uint8)))


def _halves(data: Bytes, at: int, count: int = 1) -> NDArray[np.float16]:
    return data[:, at : at + 2 * count].view(np.float16)


def _k_header(data: Bytes) -> list[NDArray[Any]]:
    """GGUF subtracts the minimums; the kernels add their offsets."""
    return [_halves(data, 0, 2) * np.array([1, -1], np.float16), *gguf.quants.Q4_K.get_scale_min(data[:, 4:16])]


def _fields(data: Bytes, bits: int, run: int, shift: int = 0) -> Planes:
    """`bit_fields` as planes, each moved up by `shift`."""
    words = planes_of(data).reshape(-1, 1, run // 4, len(data))
    fields = words >> np.arange(0, 8, bits, dtype=np.uint32)[:, None, None]
    fields &= each_byte(2**bits - 1)
    if shift:
        fields <<= np.uint32(shift)
    return fields.reshape(-1, len(data))


def _five_bits(data: Bytes, at: int) -> Planes:
    """Bit i of the first word is the top bit of code i."""
    fours = planes_of(data[:, at : at + 4]) >> np.arange(0, BLOCK, 4, dtype=np.uint32)[:, None] & np.uint32(15)
    tops = (fours * np.uint32(0x00204081) & each_byte(1)) << np.uint32(4)  # the product gives each bit a byte
    return np.asarray(_fields(data[:, at + 4 :], 4, 16) | tops, np.uint32)


def _q3_k(data: Bytes) -> Spans:
    codes = _fields(data[:, 32:96], 2, 32) | _fields(data[:, :32], 1, 32, shift=2)
    scales = bit_fields(data[:, 96:104], 4, 8) | bit_fields(data[:, 104:108], 2, 4) << np.uint8(4)
    return Spans([_halves(data, 108), scales - np.uint8(32)], codes + each_byte(32 - 4))


def _q5_k(data: Bytes) -> Spans:
    return Spans(_k_header(data), _fields(data[:, 48:], 4, 32) | _fields(data[:, 16:48], 1, 32, shift=4))


def _q6_k(data: Bytes) -> Spans:
    codes = _fields(data[:, :128], 4, 64) | _fields(data[:, 128:192], 2, 32, shift=4)
    return Spans([_halves(data, 208), data[:, 192:208]], codes)


def _iq4_xs(data: Bytes) -> Spans:
    scales = bit_fields(data[:, 4:8], 4, 1) | bit_fields(data[:, 2:4], 2, 1) << np.uint8(4)
    return Spans([_halves(data, 0), scales - np.uint8(32)], _fields(data[:, 8:], 4, 16))


EXACT: dict[Quant, Callable[[Bytes], Spans]] = {
    Quant.Q4_0: lambda data: Spans([_halves(data, 0)], _fields(data[:, 2:], 4, 16)),
    Quant.Q4_1: lambda data: Spans([_halves(data, 0, 2)], _fields(data[:, 4:], 4, 16)),
    Quant.Q5_0: lambda data: Spans([_halves(data, 0)], _five_bits(data, 2)),
    Quant.Q5_1: lambda data: Spans([_halves(data, 0, 2)], _five_bits(data, 4)),
    Quant.Q8_0: lambda data: Spans([_halves(data, 0)], planes_of(data[:, 2:])),
    Quant.Q3_K: _q3_k,
    Quant.Q4_K: lambda data: Spans(_k_header(data), _fields(data[:, 16:], 4, 32)),
    Quant.Q5_K: _q5_k,
    Quant.Q6_K: _q6_k,
    Quant.IQ4_NL: lambda data: Spans([_halves(data, 0)], _fields(data[:, 2:], 4, 16)),
    Quant.IQ4_XS: _iq4_xs,
}
