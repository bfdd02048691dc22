import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from converters.sources.quantising import quantise


@pytest.mark.parametrize("kind", [Quant.Q4_0, Quant.Q8_0, Quant.Q5_0], ids=lambda kind: kind.name)
def test_it_gives_the_gguf_packages_bytes(kind):
    """BF16 values, which often tie for a block's largest, and whole and half steps."""
    values = np.random.default_rng(0).standard_normal((512, 256), np.float32)
    values = gguf.dequantize(gguf.quantize(values, Quant.BF16), Quant.BF16)
    values[0], values[1], values[2] = 0, -0.0, np.tile([127, -127, *np.arange(-15, 15) / 2], 8)
    assert np.array_equal(quantise(values.copy(), kind), gguf.quantize(values, kind).ravel())
