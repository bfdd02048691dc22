"""GGUF's two usual quantisations, with the `gguf` package's results to the bit, in less time."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant

from npu.arrays import Bytes, Floats

BLOCK = 32
JUST_BELOW_HALF = np.nextafter(np.float32(0.5), np.float32(0))


def quantise(values: Floats, kind: Quant) -> Bytes:
    """The bytes of all their blocks. It may change `values`."""
    if kind not in (Quant.Q4_0, Quant.Q8_0):  # as one row, or the package works on 16 at a time and holds the GIL
        return np.asarray(gguf.quantize(values.reshape(1, -1), kind)).view(np.uint8).ravel()
    blocks = values.reshape(-1, BLOCK)
    largest = (blocks.view(np.int32) & 0x7FFFFFFF).argmax(axis=1)  # magnitudes compare like their bits
    peaks = blocks[np.arange(len(blocks)), largest]
    scales = peaks / -8 if kind == Quant.Q4_0 else np.abs(peaks) / 127
    out = np.empty((len(blocks), gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    with np.errstate(all="ignore"):  # conversion refuses a scale that is not finite
        blocks *= np.repeat(np.where(scales == 0, 0, 1 / scales), BLOCK).reshape(blocks.shape)
        out[:, :2].view(np.float16)[:, 0] = scales
        if kind == Quant.Q4_0:
            blocks += np.float32(8.5)
            codes = blocks.astype(np.uint8)
            words = (codes - (codes >> 4)).view(np.uint64)  # 16 becomes 15
            for half in range(2):
                out[:, 2:].view(np.uint64)[:, half] = words[:, half] | words[:, 2 + half] << np.uint64(4)
        else:
            blocks += np.copysign(JUST_BELOW_HALF, blocks)  # truncating then rounds halves away from zero
            out[:, 2:] = blocks.astype(np.int8).view(np.uint8)
    return out.ravel()
