"""The prefix cache takes no second copy of what it saves, loads, splits or makes room for."""

import contextlib
import gc
import tracemalloc

import numpy as np
import pytest

from edge.engine.prefix_cache.files import PrefixFiles
from edge.engine.prefix_cache.tree import PrefixCache
from npu.cache.blocks import KvBlock
from npu.cache.layers import named_arrays
from npu.cache.storage import Rows

TOKENS, LAYERS, HEADS, WIDTH = 1000, 16, 2, 128
PREFIX_BYTES = TOKENS * LAYERS * 2 * HEADS * WIDTH
KEYS = np.arange(TOKENS)


class GlobalMemory:
    """Of a model far wider than the tiny ones, so that its arrays outweigh the objects around them."""

    needs_checkpoints, checkpoint_bytes, token_bytes = False, 0, PREFIX_BYTES // TOKENS

    def export(self, start, stop):
        def entries(salt):
            values = np.add.outer(np.arange(HEADS) + salt, np.arange(start, stop)).astype(np.uint8)
            return values[..., None].repeat(WIDTH, 2)

        return KvBlock(stop, {layer: Rows(entries(5 * layer), entries(7 * layer + 3)) for layer in range(LAYERS)})

    def decode_block(self, arrays, stop):
        return KvBlock(stop, dict.fromkeys(range(LAYERS)))


@pytest.fixture
def cache():
    tracemalloc.start()
    cache = PrefixCache(GlobalMemory(), int(1.1 * PREFIX_BYTES))
    add(cache, KEYS)
    yield cache
    tracemalloc.stop()


def add(cache, keys):
    cache.add(keys, GlobalMemory().export, None, None)


@contextlib.contextmanager
def holding_one_prefix():
    tracemalloc.reset_peak()
    yield
    assert PREFIX_BYTES < tracemalloc.get_traced_memory()[1] < 1.25 * PREFIX_BYTES


def assert_holds(cache, keys):
    match = cache.match(keys)
    assert match.length == len(keys)
    for node in match.path:
        expected = named_arrays(GlobalMemory().export(node.start, node.stop).layers)
        np.testing.assert_equal(named_arrays(node.block.layers), expected)


def test_splitting_saving_and_loading(cache, tmp_path):
    files = PrefixFiles(tmp_path, 10**9, cache, GlobalMemory(), "bundle", "kv")
    with holding_one_prefix():
        add(cache, KEYS[:300])
    assert_holds(cache, KEYS)
    cache.count_use(KEYS, 2)
    with holding_one_prefix():
        assert files.save_shared()
    cache.clear()
    gc.collect()
    add(cache, KEYS[:450])
    with holding_one_prefix():
        files.load(with_conversations=False)
    assert_holds(cache, KEYS)


def test_room_is_made_before_a_prefix_is_copied_in(cache):
    with holding_one_prefix():
        add(cache, KEYS + 1)
    assert_holds(cache, KEYS + 1)


def test_a_failed_copy_leaves_no_entry(cache):
    def fail(start, stop):
        raise OSError

    before = cache.nbytes
    with pytest.raises(OSError):
        cache.add(np.arange(TOKENS + 5), fail, None, None)
    assert (cache.match(np.arange(TOKENS + 5)).length, cache.nbytes) == (TOKENS, before)
