"""Recurrent layers on the `cpu` target."""

import shutil
from typing import get_args

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from common.errors import UserError
from npu import golden
from npu.bundle.reader import open_bundle
from npu.cpu.executor import CpuExecutor
from npu.executor import Batch, ExecutorOptions, KvType, feed
from tests.npu.cpu.test_executor import CORES, TOKENS, edited, numbers_in
from tests.support.models import RECURRENT_SHAPES, TinyModel
from tests.support.reference import Reference, all_logits, mean_kl

pytestmark = pytest.mark.parametrize("shape", RECURRENT_SHAPES)


@pytest.mark.parametrize("kv", get_args(KvType))
def test_neither_workers_nor_chunks_change_a_bit(tmp_path, executor_of, shape, kv):
    model = TinyModel(**RECURRENT_SHAPES[shape], types=(Quant.Q4_0, Quant.Q8_0, Quant.F16, Quant.Q5_1))
    path = model.write(tmp_path / "model.gguf")

    def logits(workers, chunk):
        return all_logits(executor_of(path, kv=kv, chunk=chunk, cores=(CORES * 4)[:workers]), TOKENS)

    expected = logits(1, 90)
    for workers, chunk in [(2, 90), (2, 1), (3, 2), (4, 33)]:
        assert np.array_equal(logits(workers, chunk), expected)


def test_tokens_without_logits_leave_the_reference_state(tiny, executor_of, shape):
    executor, reference = executor_of(tiny(shape), kv="f32", chunk=13), Reference(tiny(shape))
    assert mean_kl(reference.run(TOKENS)[-1:], list(feed(executor, TOKENS))[-1]) < 1e-8
    states = executor.states.read()
    assert states.keys() == reference.states.keys()
    for layer, arrays in reference.states.items():
        for actual, expected in zip(states[layer], arrays, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_state_is_copied_restored_and_cleared(tiny, executor_of, shape):
    executor = executor_of(tiny(shape))
    first = executor.run(Batch(TOKENS[:40], [39]))
    checkpoint = executor.memory.checkpoint()
    second = executor.run(Batch(TOKENS[40:], [49]))
    executor.memory.restore(checkpoint)
    assert np.array_equal(executor.run(Batch(TOKENS[40:], [49])), second)
    executor.memory.reset()
    assert np.array_equal(executor.run(Batch(TOKENS[:40], [39])), first)


def test_tentative_tokens_are_taken_back_to_the_bit(tiny, executor_of, shape):
    """Random steps, tentative for one step or many, and random cuts."""
    executor, cold, rng = (
        executor_of(tiny(shape), cores=(CORES * 3)[:3]),
        executor_of(tiny(shape)),
        np.random.default_rng(0),
    )
    memory, held, deepest = executor.memory, [], 0
    for _ in range(60):
        tokens = rng.integers(0, 290, rng.integers(1, 9)).tolist()
        open_ended = memory.end - memory.earliest + len(tokens)
        tentative = int(rng.choice([0, rng.integers(len(tokens) + 1), *[open_ended] * 6]))
        logits = executor.run(Batch(tokens, range(len(tokens)), tentative=tentative))
        assert memory.end - memory.earliest == (tentative if tentative <= memory.max_tentative else len(tokens))
        held, deepest = held + tokens, max(deepest, memory.end - memory.earliest)
        cold.memory.reset()
        assert np.array_equal(logits, all_logits(cold, held)[-len(tokens) :])
        kept = max(1, int(rng.integers(max(memory.earliest, memory.end - 4), memory.end + 1)))
        checkpoint, held = memory.checkpoint(kept), held[:kept]
        memory.truncate(kept)
        cold.memory.reset()
        list(feed(cold, held))
        for layer, arrays in cold.states.read().items():
            assert all(map(np.array_equal, arrays, checkpoint.layers[layer]))
    assert deepest > 16


def test_golden_vectors_pass_with_every_kv_type(tiny, bundle_of, shape):
    bundle = open_bundle(bundle_of(tiny(shape), with_golden=True))
    for kv in get_args(KvType):
        assert golden.replay(bundle, CpuExecutor(bundle, ExecutorOptions(kv=kv, context=600)), kv).passed


def test_no_wrong_size_reaches_the_kernels(tmp_path, tiny, bundle_of, shape):
    original = bundle_of(tiny(shape))
    folder, first_layer = shutil.copytree(original, tmp_path / "bundle"), open_bundle(original).manifest.spec.layers[0]
    paths = list(numbers_in(first_layer.mixer.model_dump()))
    assert len(paths) >= 2
    for path in paths:
        edited(folder, "manifest.json", ("spec", "layers", 0, "mixer", *path), lambda value: 2 * value)
        with pytest.raises(UserError, match="damaged"):
            CpuExecutor(open_bundle(folder), ExecutorOptions(context=64))
        shutil.copy(original / "manifest.json", folder)
