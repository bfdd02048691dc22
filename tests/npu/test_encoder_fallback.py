"""An accelerator's encoder is checked before it sees a picture, and the CPU takes over from one that fails."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.intel.encoder import NpuEncoder
from npu.vision import golden
from npu.vision.checked import CheckedEncoder, check_encoder
from npu.vision.encoder import to_end
from tests.support.bundles import rehash
from tests.support.pictures import blotches

PIXELS = np.asarray(blotches(0, (160, 96)))


def on_the_cpu(bundle):
    return to_end(CheckedEncoder(bundle, ExecutorOptions(device="CPU")).encode(PIXELS))


@pytest.mark.parametrize("fault", ["wrong", "not finite", "error"])
def test_the_cpu_takes_over_from_intels_npu(seeing, monkeypatch, fault):
    bundle, encode, calls = open_bundle(seeing("qwen35", "intel-npu")), NpuEncoder.encode, []

    def failing(self, inputs, size):
        """Only a wrong result shows in the check. The other faults come with the picture."""
        calls.append(size)
        if fault == "error" and len(calls) > 1:
            inputs = inputs._replace(positions=inputs.positions[:, 1:])
        rows = yield from encode(self, inputs, size)
        return rows * {"wrong": 1.5, "not finite": np.nan if len(calls) > 1 else 1}.get(fault, 1)

    monkeypatch.setattr(NpuEncoder, "encode", failing)
    encoder = CheckedEncoder(bundle, ExecutorOptions(device="npuw-cpu"))
    assert np.array_equal(to_end(encoder.encode(PIXELS)), on_the_cpu(bundle))
    assert {"wrong": "fails the check", "error": "failed in the encoder"}.get(fault, fault) in encoder.fault


def test_the_check_fails_on_other_weights(seeing, tmp_path):
    folder = shutil.copytree(seeing("gemma4"), tmp_path / "bundle")
    assert check_encoder(open_bundle(folder), ExecutorOptions()).passed
    index = json.loads((folder / "encoder.weights.json").read_text())
    index["matrices"]["v.blk.1.attn_q"] = index["matrices"]["v.blk.0.attn_q"]
    (folder / "encoder.weights.json").write_text(json.dumps(index))
    rehash(folder, "encoder.weights.json")
    assert not check_encoder(open_bundle(folder), ExecutorOptions()).passed


def test_nothing_of_the_encoder_is_mapped_before_a_picture_comes(seeing, tmp_path):
    bundle = open_bundle(shutil.copytree(seeing("qwen35"), tmp_path / "bundle"))
    encoder = CheckedEncoder(bundle, ExecutorOptions())
    assert str(bundle.folder) not in Path("/proc/self/maps").read_text()
    assert golden.relative_error(on_the_cpu(bundle), to_end(encoder.encode(PIXELS))) == 0
    assert str(bundle.folder / "encoder.weights.bin") in Path("/proc/self/maps").read_text()


def test_a_bundle_that_is_deleted_before_the_first_picture_still_sees(seeing, target, tmp_path):
    original = open_bundle(seeing("qwen35", target))
    encoder = CheckedEncoder(open_bundle(shutil.copytree(original.folder, tmp_path / "bundle")), ExecutorOptions())
    shutil.rmtree(tmp_path / "bundle")
    assert np.array_equal(to_end(encoder.encode(PIXELS)), on_the_cpu(original))
