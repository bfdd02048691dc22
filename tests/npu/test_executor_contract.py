"""What every executor must do, on shapes that the oracles lack."""

import functools

import numpy as np
import pytest

from npu.executor import Batch, feed
from tests.support.bundles import CPU_TARGETS, NPU_DEVICES
from tests.support.models import SHAPES, TOKENS
from tests.support.reference import Reference, all_logits, mean_kl

CONTEXT, CHUNK = 150, 16
# The design allows 5e-3 at f16. These small models stay far below it, even with 8-bit activations.
TOLERANCE = {"f32": 1e-7, "f16": 5e-4, "q8_0": 2e-3, "q4_0": 0.2}
CASES = [
    *((target, shape, kv) for target in CPU_TARGETS for shape in SHAPES if shape != "experts" for kv in ("f32", "f16")),
    ("cpu", "experts", "f32"),
    ("cpu", "quantisable", "q8_0"),
    ("cpu", "quantisable", "q4_0"),
    ("intel-npu", "shared-kv", "f16"),
    ("intel-npu", "windows-only", "f32"),
    *(("intel-npu", heads, "f16") for heads in ("llama", "own-kv-heads")),
    ("rknn", "k-equals-v", "f16"),
]
NPU_TOLERANCE = 1e-3  # they compute in fp16


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(0, len(TOKENS), count).tolist()


class Pair:
    """An executor and the reference, which must agree at every token."""

    def __init__(self, executor, path, tolerance):
        self.executor, self.memory = executor, executor.memory
        self.reference = Reference(path)
        self.tolerance = tolerance

    def extend(self, count, seed=0):
        tokens = random_tokens(count, seed)
        assert mean_kl(self.reference.run(tokens), all_logits(self.executor, tokens)) < self.tolerance
        assert self.executor.fault is None

    def roll(self, count):
        self.memory.shift(count)
        self.reference.delete(self.memory.pinned.stop, self.memory.pinned.stop + count)


@pytest.fixture(scope="module")
def opened(tiny, executor_of):
    return functools.cache(
        lambda target, shape, kv: executor_of(tiny(shape), target, kv=kv, context=CONTEXT, chunk=CHUNK)
    )


@pytest.fixture(params=CASES, ids="-".join)
def pair(request, tiny, opened):
    target, shape, kv = request.param
    opened(target, shape, kv).memory.reset()
    return Pair(opened(target, shape, kv), tiny(shape), NPU_TOLERANCE if target in NPU_DEVICES else TOLERANCE[kv])


def test_fills_the_context_and_no_more(pair):
    for count in (1, 70, 1, 1, 77):
        pair.extend(count, seed=count)
    with pytest.raises(ValueError, match="context 150"):
        pair.executor.run(Batch([1], [0]))


def test_returns_only_the_wanted_rows(pair):
    tokens = random_tokens(50)
    expected = pair.reference.run(tokens)
    assert [len(logits) for logits in feed(pair.executor, tokens[:40])] == [0, 0, 1]
    assert mean_kl(expected[[42, 49]], pair.executor.run(Batch(tokens[40:], [2, 9]))) < pair.tolerance


def test_rewinds_a_whole_chunk(pair):
    pair.extend(90)
    pair.memory.truncate(90 - CHUNK)
    pair.reference.delete(90 - CHUNK)
    pair.extend(30, seed=1)


def test_restores_bit_for_bit(pair):
    pair.extend(60)
    blocks, checkpoint = [pair.memory.export(0, 25), pair.memory.export(25, 60)], pair.memory.checkpoint()
    pair.memory.reset()
    all_logits(pair.executor, random_tokens(100, seed=1))
    pair.memory.reset()
    for block in blocks:
        pair.memory.append(block)
    pair.memory.restore(checkpoint)
    again = pair.memory.export(25, 60).layers | pair.memory.checkpoint().layers
    for layer, rows in (blocks[1].layers | checkpoint.layers).items():
        assert np.array_equal(np.stack(rows), np.stack(again[layer]))
    pair.extend(20, seed=2)


@pytest.mark.parametrize("prefix", [0, 3, 40])
def test_rolls_by_the_rule_in_fixed_memory(pair, prefix):
    if prefix:
        pair.extend(prefix)
    pair.memory.pin()
    pair.extend(CONTEXT - prefix)
    full = pair.memory.nbytes
    for count in (30, 1, CONTEXT - prefix - 2, CONTEXT - prefix, 64):
        pair.roll(count)
        pair.extend(count, seed=count)
        assert pair.memory.nbytes <= full
    pair.memory.restore_pinned()
    pair.reference.delete(prefix)
    pair.extend(10)


def test_positions_can_rise_without_end(pair):
    pair.extend(5)
    pair.memory.pin()
    pair.extend(1)
    pair.roll(1)
    pair.memory.start, pair.memory.end = 2**33, 2**33 + 5  # as after years of rolling
    all_logits(pair.executor, [1])
    pair.memory.shift(1)
    pair.extend(30)


@pytest.mark.parametrize("seed", range(2))
def test_random_operations(pair, seed):
    rng, cache, snapshot = np.random.default_rng(seed), pair.memory, None
    pair.extend(9)
    cache.pin()
    for step in range(40):
        operation, spare = rng.choice(["extend", "roll", "rewind", "snapshot", "restore"]), cache.length - 9
        if operation == "roll" and spare:
            pair.roll(int(rng.integers(1, spare + 1)))
        elif operation == "rewind" and cache.can_truncate(end := cache.end - int(rng.integers(0, spare + 1))):
            cache.truncate(end)
            snapshot = snapshot if snapshot and snapshot.stop <= end else None
        elif operation == "snapshot":
            snapshot = cache.checkpoint()
        elif operation == "restore" and snapshot and snapshot.stop >= cache.start + 9:
            cache.restore(snapshot)
        pair.reference.delete(cache.length)
        if count := min(int(rng.integers(1, 25)), CONTEXT - cache.length):
            pair.extend(count, seed=step)


def test_a_wrapped_ring_refuses_a_long_rewind(opened, target):
    executor = opened(target, "shared-kv", "f16")
    executor.memory.reset()
    all_logits(executor, random_tokens(100))
    with pytest.raises(ValueError, match="cannot truncate"):
        executor.memory.truncate(50)


def test_memory_grows_only_for_global_layers_that_own_kv(opened, target):
    executor = opened(target, "shared-kv", "f16")
    executor.memory.reset()
    rings, per_token = 2 * (12 + CHUNK) * 16 * 2 * 2, 2 * 32 * 2 * 2
    for length in (64, 128):
        all_logits(executor, random_tokens(64))
        assert executor.memory.nbytes == rings + length * per_token
