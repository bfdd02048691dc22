"""Chooses the kernels' format for each GGUF type, and takes its blocks apart into that format's fields."""

from collections.abc import Callable
from typing import Any, cast

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant
from numpy.typing import NDArray

from converters.reading import blocks
from converters.reading.blocks import bit_fields, five_bit_codes, q5_k_codes, q6_k_codes
from converters.reading.header import Tensor
from converters.reading.model_file import decode, require_finite
from converters.targets.cpu.tiles import Spans
from npu.arrays import Bytes
from npu.cpu.formats import BLOCK, FORMATS, FormatName

WIDENED: dict[Quant, FormatName] = {Quant.Q4_1: "Q5_1", Quant.Q3_K: "Q6_K", Quant.TQ1_0: "Q4_0", Quant.TQ2_0: "Q4_0"}


def format_for(tensor_type: Quant) -> FormatName:
    return cast(FormatName, tensor_type.name) if tensor_type.name in FORMATS else WIDENED.get(tensor_type, "Q8_0")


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
        return Spans([scales.astype(np.float16)[:, None]], (codes + np.int8(centre)).view(np.uint8))


def _halves(data: Bytes, at: int, count: int = 1) -> NDArray[np.float16]:
    return data[:, at : at + 2 * count].view(np.float16)


def _k_header(data: Bytes) -> list[NDArray[Any]]:
    """GGUF subtracts the minimums; the kernels add their offsets."""
    return [_halves(data, 0, 2) * np.array([1, -1], np.float16), *gguf.quants.Q4_K.get_scale_min(data[:, 4:16])]


def _q3_k(data: Bytes) -> Spans:
    codes = bit_fields(data[:, 32:96], 2, 32) | bit_fields(data[:, :32], 1, 32) << np.uint8(2)
    scales = bit_fields(data[:, 96:104], 4, 8) | bit_fields(data[:, 104:108], 2, 4) << np.uint8(4)
    return Spans([_halves(data, 108), scales - np.uint8(32)], codes + np.uint8(32 - 4))


EXACT: dict[Quant, Callable[[Bytes], Spans]] = {
    Quant.Q4_0: lambda data: Spans([_halves(data, 0)], bit_fields(data[:, 2:], 4, 16)),
    Quant.Q4_1: lambda data: Spans([_halves(data, 0, 2)], bit_fields(data[:, 4:], 4, 16)),
    Quant.Q5_0: lambda data: Spans([_halves(data, 0)], five_bit_codes(data, 2)),
    Quant.Q5_1: lambda data: Spans([_halves(data, 0, 2)], five_bit_codes(data, 4)),
    Quant.Q8_0: lambda data: Spans([_halves(data, 0)], np.ascontiguousarray(data[:, 2:])),
    Quant.Q3_K: _q3_k,
    Quant.Q4_K: lambda data: Spans(_k_header(data), bit_fields(data[:, 16:], 4, 32)),
    Quant.Q5_K: lambda data: Spans(_k_header(data), q5_k_codes(data)),
    Quant.Q6_K: lambda data: Spans([_halves(data, 208), data[:, 192:208]], q6_k_codes(data)),
}
