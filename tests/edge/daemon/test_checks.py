import shutil

import numpy as np
import pytest

from common.errors import DeviceError
from edge.daemon.checks import CPU_DEPTH, self_test_once
from edge.settings import load_settings
from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.targets import open_executor
from tests.support.bundles import rehash


def tokens_to_check(folder, state):
    """How many the self-test evaluates."""
    bundle, counts = open_bundle(folder), []
    executor = open_executor(bundle, ExecutorOptions(cores=(0,)))
    run = executor.run
    executor.run = lambda batch: counts.append(len(batch.tokens)) or run(batch)
    self_test_once(bundle, load_settings(state_dir=state), executor)
    return sum(counts)


def test_the_cpu_is_checked_once_where_there_are_golden_vectors(tmp_path, tiny, bundle_of):
    folder = bundle_of(tiny("llama"), with_golden=True)
    assert [tokens_to_check(folder, tmp_path) for _ in range(2)] == [CPU_DEPTH, 0]
    assert tokens_to_check(bundle_of(tiny("llama")), tmp_path) == 0


def test_a_cpu_that_computes_something_else_is_refused(tmp_path, tiny, bundle_of):
    folder = shutil.copytree(bundle_of(tiny("llama"), with_golden=True), tmp_path / "bundle")
    halves = np.fromfile(folder / "weights.bin", np.uint16)
    halves[len(halves) // 4 : len(halves) // 2] ^= 0x8000
    halves.tofile(folder / "weights.bin")
    rehash(folder, "weights.bin")
    with pytest.raises(DeviceError, match="CPU fails the check"):
        tokens_to_check(folder, tmp_path)
