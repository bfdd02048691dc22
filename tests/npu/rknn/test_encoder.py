"""The picture encoder's int8 path, against the stand-in for librknnrt.so."""

import numpy as np
import pytest

from boards.profile import find_board
from converters.convert import convert
from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.vision.checked import CheckedEncoder
from npu.vision.encoder import to_end
from npu.vision.golden import relative_error
from tests.support.pictures import blotches, oracle_file


@pytest.mark.parametrize("name", ["qwen35", "gemma4"])
def test_the_npu_only_rounds_and_the_cpu_takes_over_when_it_fails(name, npu, tmp_path):
    model, mmproj = oracle_file(name, "gguf"), oracle_file(name, "mmproj.gguf")
    convert(model, tmp_path / "bundle", find_board("rk3588"), "rknn", graphs=False, mmproj=mmproj)
    bundle, pixels = open_bundle(tmp_path / "bundle"), np.asarray(blotches(0, (480, 288)))
    expected = to_end(CheckedEncoder(bundle, ExecutorOptions(device="CPU")).encode(pixels))
    encoder = CheckedEncoder(bundle, ExecutorOptions(device="matmul", rknn_library=npu.path))
    assert 0 < relative_error(expected, to_end(encoder.encode(pixels))) < 0.1 and encoder.fault is None
    npu.fail("run 5")
    assert np.array_equal(to_end(encoder.encode(pixels)), expected) and "core" in encoder.fault
