"""Unpacks every quantised GGUF type to one form: weight = code * scale + offset, in groups along a row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant
from numpy.typing import NDArray

from converters.reading.header import Tensor
from converters.reading.model_file import decode
from npu.arrays import Bytes, Floats


class Groups(NamedTuple):
    """Codes are centred on zero, which keeps offsets small and products with int8 activations exact."""

    codes: NDArray[np.int8]  # [groups, group size]
    scales: Floats  # [groups]
    offsets: Floats | None = None


@dataclass(frozen=True)
class BlockLayout:
    bits: int  # 4 or 8: enough for the codes
    group: int
    unpack: Callable[[Bytes], Groups] | None = None  # takes [blocks, bytes]
    levels: tuple[int, ...] = ()  # without `unpack`: the magnitudes that the type's codes can have


def layout_of(tensor_type: Quant) -> BlockLayout:
    return LAYOUTS.get(tensor_type, BlockLayout(8, 16))


def unpack(tensor: Tensor, rows: Bytes) -> Groups:
    layout = layout_of(tensor.type)
    if layout.unpack is None:
        return _recover_codes(decode(tensor, rows).reshape(-1, layout.group), layout)
    with np.errstate(all="ignore"):  # the caller refuses what is not finite
        return layout.unpack(rows.reshape(-1, gguf.GGML_QUANT_SIZES[tensor.type][1]))


def _recover_codes(values: Floats, layout: BlockLayout) -> Groups:
    """For types that decode through tables: finds the scale at which a group's values are whole numbers.

    A group that has none is rounded at the finest scale that the bits allow.
    """
    peaks = np.abs(values).max(axis=1)
    scales = peaks / np.float32(2 ** (layout.bits - 1) - 1)
    pending = np.flatnonzero(peaks)
    for level in sorted(layout.levels, reverse=True):
        codes = values[pending] / peaks[pending, None] * level
        is_whole = np.abs(codes - np.rint(codes)).max(axis=1) < 1e-3
        scales[pending[is_whole]] = peaks[pending[is_whole]] / level
        pending = pending[~is_whole]
    return Groups(np.rint(values / np.where(scales, scales, 1)[:, None]).astype(np.int8), scales)


def _half(blocks: Bytes, at: int) -> Floats:
    return blocks[:, at : at + 2].view(np.float16).astype(np.float32)


def bit_fields(packed: Bytes, bits: int, run: int) -> Bytes:
    """Splits bytes into `bits`-wide fields. Each `run` of bytes gives all its lowest fields, then the next."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = (packed.reshape(len(packed), -1, 1, run) >> shifts) & np.uint8(2**bits - 1)
    return fields.reshape(len(packed), -1)


def _centred(codes: Bytes, centre: int, scales: Floats, floors: Floats | None = None) -> Groups:
    """With `floors` the type means code * scale + floor; without, (code - centre) * scale."""
    signed = (codes.view(np.int8) - np.int8(centre)).reshape(scales.size, -1)
    return Groups(signed, scales.ravel(), None if floors is None else (floors + centre * scales).ravel())


def five_bit_codes(blocks: Bytes, at: int) -> Bytes:
    return bit_fields(blocks[:, at + 4 :], 4, 16) | bit_fields(blocks[:, at : at + 4], 1, 1) << np.uint8(4)


def _k_scales(blocks: Bytes) -> tuple[Floats, Floats]:
    scales, minimums = gguf.quants.Q4_K.get_scale_min(blocks[:, 4:16])
    return _half(blocks, 0) * scales, -_half(blocks, 2) * minimums


def _q2_k(blocks: Bytes) -> Groups:
    scales, floors = _half(blocks, 80) * (blocks[:, :16] & 15), -_half(blocks, 82) * (blocks[:, :16] >> 4)
    return _centred(bit_fields(blocks[:, 16:80], 2, 32), 2, scales, floors)


def q5_k_codes(blocks: Bytes) -> Bytes:
    return bit_fields(blocks[:, 48:], 4, 32) | bit_fields(blocks[:, 16:48], 1, 32) << np.uint8(4)


def q6_k_codes(blocks: Bytes) -> Bytes:
    return bit_fields(blocks[:, :128], 4, 64) | bit_fields(blocks[:, 128:192], 2, 32) << np.uint8(4)


def _q6_k(blocks: Bytes) -> Groups:
    return _centred(q6_k_codes(blocks), 32, _half(blocks, 208) * blocks[:, 192:208].view(np.int8))


IQ1_LEVELS = (1, 7, 9)
IQ2_LEVELS = (8, 25, 43)
IQ4_LEVELS = tuple(abs(value) for value in gguf.quants.IQ4_NL.kvalues)
FP4_LEVELS = (1, 2, 3, 4, 6, 8, 12)

LAYOUTS = {
    Quant.Q4_0: BlockLayout(4, 32, lambda b: _centred(bit_fields(b[:, 2:], 4, 16), 8, _half(b, 0))),
    Quant.Q4_1: BlockLayout(4, 32, lambda b: _centred(bit_fields(b[:, 4:], 4, 16), 8, _half(b, 0), _half(b, 2))),
    Quant.Q5_0: BlockLayout(8, 32, lambda b: _centred(five_bit_codes(b, 2), 16, _half(b, 0))),
    Quant.Q5_1: BlockLayout(8, 32, lambda b: _centred(five_bit_codes(b, 4), 16, _half(b, 0), _half(b, 2))),
    Quant.Q8_0: BlockLayout(8, 32, lambda b: _centred(b[:, 2:], 0, _half(b, 0))),
    Quant.Q2_K: BlockLayout(4, 16, _q2_k),
    Quant.Q3_K: BlockLayout(4, 16, levels=(1, 2, 3, 4)),
    Quant.Q4_K: BlockLayout(4, 32, lambda b: _centred(bit_fields(b[:, 16:], 4, 32), 8, *_k_scales(b))),
    Quant.Q5_K: BlockLayout(8, 32, lambda b: _centred(q5_k_codes(b), 16, *_k_scales(b))),
    Quant.Q6_K: BlockLayout(8, 16, _q6_k),
    Quant.TQ1_0: BlockLayout(4, 32, levels=(1,)),
    Quant.TQ2_0: BlockLayout(4, 32, levels=(1, 2)),
    Quant.IQ1_S: BlockLayout(8, 32, levels=IQ1_LEVELS),
    Quant.IQ1_M: BlockLayout(8, 16, levels=IQ1_LEVELS),
    Quant.IQ2_XXS: BlockLayout(8, 32, levels=IQ2_LEVELS),
    Quant.IQ2_XS: BlockLayout(8, 16, levels=IQ2_LEVELS),
    Quant.IQ2_S: BlockLayout(8, 16, levels=IQ2_LEVELS),
    Quant.IQ3_XXS: BlockLayout(8, 32, levels=(4, 12, 20, 28, 36, 44, 52, 62)),
    Quant.IQ3_S: BlockLayout(8, 32, levels=(1, 3, 5, 7, 9, 11, 13, 15)),
    Quant.IQ4_NL: BlockLayout(8, 32, levels=IQ4_LEVELS),
    Quant.IQ4_XS: BlockLayout(8, 32, levels=IQ4_LEVELS),
    Quant.MXFP4: BlockLayout(8, 32, levels=FP4_LEVELS),
    Quant.NVFP4: BlockLayout(8, 16, levels=FP4_LEVELS),
}
