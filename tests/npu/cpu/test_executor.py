import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from boards.profile import find_board
from common.errors import UserError
from converters.convert import convert
from npu.bundle.reader import open_bundle
from npu.cpu import library
from npu.cpu.executor import CpuExecutor
from npu.executor import Batch, ExecutorOptions, KvType
from tests.support.bundles import rehash
from tests.support.models import SHAPES, TinyModel
from tests.support.reference import Reference, all_logits, mean_kl

TOKENS = np.random.default_rng(0).integers(0, 290, 90).tolist()
CORES = sorted(os.sched_getaffinity(0))


@pytest.mark.parametrize("kv", get_args(KvType))
def test_neither_workers_nor_chunks_change_a_bit(every_format, executor_of, kv):
    def logits(workers, chunk):
        return all_logits(executor_of(every_format, kv=kv, chunk=chunk, cores=(CORES * 4)[:workers]), TOKENS)

    expected = logits(1, 90)
    for workers, chunk in [(2, 90), (3, 90), (4, 90), (2, 1), (3, 5), (4, 33)]:
        assert np.array_equal(logits(workers, chunk), expected)


def test_threads_are_dropped_and_taken_back_between_steps(every_format, executor_of):
    steady, changing = (executor_of(every_format, cores=(CORES * 4)[:4]) for _ in range(2))
    for step, threads in enumerate([1, 4, 2, 9, 1, 3] * 5):
        assert changing.use_threads(threads) == min(threads, 4)
        tokens = TOKENS[3 * step : 3 * step + 3]
        assert np.array_equal(changing.run(Batch(tokens, [2])), steady.run(Batch(tokens, [2])))


@pytest.mark.parametrize(("kv", "tolerance"), [("f32", 1e-8), ("f16", 6e-3), ("q8_0", 1e-2), ("q4_0", 0.2)])
def test_every_format_against_the_reference(every_format, executor_of, kv, tolerance):
    """On these random weights, 8-bit activations and an 8-bit cache each cost about 5e-3."""
    expected = Reference(every_format).run(TOKENS)
    assert mean_kl(expected, all_logits(executor_of(every_format, kv=kv), TOKENS)) < tolerance


@pytest.mark.parametrize("kv", ["f16", "q8_0", "q4_0"])
def test_rolling_builds_up_no_error(tiny, executor_of, kv):
    def prefix_after(rolls):
        executor = executor_of(tiny("long-heads"), kv=kv, context=320, chunk=300)
        executor.run(Batch(TOKENS[:8], []))
        executor.memory.pin()
        executor.run(Batch([9] * 300, []))
        for _ in range(rolls):
            executor.memory.shift(300 // rolls)
        return np.stack(executor.memory.export(300, 308).layers[1])

    assert np.array_equal(prefix_after(300), prefix_after(1))


def test_a_step_is_one_call_that_lets_python_run(tmp_path, executor_of, monkeypatch):
    executor = executor_of(TinyModel(width=512, layers=4).write(tmp_path / "model.gguf"), device="portable", chunk=90)
    ticks, is_done, run, ticks_in_calls = [], threading.Event(), library.Kernels.run, []

    def counted(*arguments):
        before = len(ticks)
        run(*arguments)
        ticks_in_calls.append(len(ticks) - before)

    def tick():
        while not is_done.wait(0.0005):
            ticks.append(1)

    monkeypatch.setattr(library.Kernels, "run", counted)
    threading.Thread(target=tick).start()
    executor.run(Batch(TOKENS, [0]))
    is_done.set()
    assert len(ticks_in_calls) == 1 and ticks_in_calls[0] > 3


def threads():
    return {int(task.name) for task in Path("/proc/self/task").iterdir()}


def test_workers_are_pinned_sleep_when_idle_and_end_with_the_executor(tiny, bundle_of, executor_of):
    bundle_of(tiny("llama"))
    before = threads()
    executor = executor_of(tiny("llama"), cores=(CORES[0], CORES[-1], CORES[0]))
    workers = sorted(threads() - before)
    executor.run(Batch(TOKENS, [0]))
    assert os.sched_getaffinity(0) == set(CORES)

    def states():
        return {Path(f"/proc/self/task/{worker}/stat").read_text().rpartition(") ")[2][0] for worker in workers}

    deadline = time.monotonic() + 10
    while states() != {"S"} and time.monotonic() < deadline:
        time.sleep(0.01)
    assert states() == {"S"}
    assert [os.sched_getaffinity(worker) for worker in workers] == [{CORES[-1]}, {CORES[0]}]
    del executor
    assert not threads() & set(workers)


def test_a_busy_neighbour_changes_no_bit_and_leaves_the_caller_unpinned(every_format, executor_of):
    """The workers then trade cores."""
    executor = executor_of(every_format, chunk=3, cores=CORES[:2])
    expected = all_logits(executor, TOKENS)
    with subprocess.Popen([sys.executable, "-c", "for _ in range(10**8): pass"]) as neighbour:
        os.sched_setaffinity(neighbour.pid, CORES[:1])
        for _ in range(5):
            executor.memory.reset()
            assert np.array_equal(all_logits(executor, TOKENS), expected) and os.sched_getaffinity(0) == set(CORES)
        neighbour.kill()


def test_only_the_chosen_experts_are_read(tmp_path, bundle_of):
    model = TinyModel(**SHAPES["experts"] | {"width": 512, "experts": 32, "expert_size": 512})
    folder = bundle_of(model.write(tmp_path / "model.gguf"))
    executor = CpuExecutor(open_bundle(folder), ExecutorOptions())
    executor.run(Batch([5], [0]))
    mapping = Path("/proc/self/smaps").read_text().partition(str(folder / "weights.bin"))[2]
    assert 0 < 1024 * int(re.search(r"Rss:\s*(\d+)", mapping)[1]) < (folder / "weights.bin").stat().st_size / 3


def test_experts_may_have_gate_and_up_apart(tmp_path, tiny, executor_of):
    model = TinyModel(**SHAPES["experts"])
    for layer in range(model.layers):
        data, kind = model.tensors.pop(f"blk.{layer}.ffn_gate_up_exps.weight")
        for name, half in zip(("gate", "up"), np.split(data, 2, axis=1), strict=True):
            model.tensors[f"blk.{layer}.ffn_{name}_exps.weight"] = (half.copy(), kind)
    apart = executor_of(model.write(tmp_path / "model.gguf"))
    assert np.array_equal(all_logits(apart, TOKENS), all_logits(executor_of(tiny("experts")), TOKENS))


def numbers_in(tree, path=()):
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield from numbers_in(tree[key], (*path, key))
    elif type(tree) is int:
        yield path


def edited(folder, name, path, change):
    tree = node = json.loads((folder / name).read_text())
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = change(node[path[-1]])
    (folder / name).write_text(json.dumps(tree))
    rehash(folder, "weights.json")


def test_no_wrong_size_reaches_the_kernels(tmp_path, tiny, bundle_of):
    original = bundle_of(tiny("experts"))
    folder, harmless = shutil.copytree(original, tmp_path / "bundle"), {"window", "trained_context"}
    cases = [("weights.json", path) for path in numbers_in(json.loads((folder / "weights.json").read_text()))]
    cases += [("manifest.json", path) for path in numbers_in(json.loads((folder / "manifest.json").read_text()))]
    cases = [(name, path) for name, path in cases if path[0] in ("matrices", "vectors", "spec", "tables")]
    assert len(cases) > 150
    for name, path in cases:
        if path[-1] not in harmless and path[-2:] != ("feed_forward", "size"):
            edited(folder, name, path, lambda value: value + (1 << 24 if path[-1] == "offset" else 64))  # noqa: B023
            with pytest.raises(UserError, match="damaged"):
                CpuExecutor(open_bundle(folder), ExecutorOptions(context=64))
            for restored in ("weights.json", "manifest.json"):
                shutil.copy(original / restored, folder)


@pytest.mark.parametrize(("tokens", "wanted"), [([294], [0]), ([-1], [0]), ([1], [1]), ([1], [-1]), ([1], [0, 0])])
def test_tokens_and_rows_are_checked(tiny, executor_of, tokens, wanted):
    executor = executor_of(tiny("llama"))
    with pytest.raises(ValueError, match=r"outside the vocabulary|has no rows"):
        executor.run(Batch(tokens, wanted))
    assert executor.memory.length == 0


@pytest.mark.parametrize(
    ("options", "cause"), [({"kv": "q4_0"}, "multiple of 32, not 16"), ({"device": "GPU"}, "'GPU'")]
)
def test_refuses_by_name(tiny, executor_of, options, cause):
    with pytest.raises(UserError, match=cause):
        executor_of(tiny("llama"), **options)


def test_a_nan_scale_is_refused_at_conversion(tmp_path, bundle_of):
    model = TinyModel(types=(Quant.Q4_1,))
    model.tensors["blk.1.ffn_up.weight"][0][9, 2:4] = 0xFF
    with pytest.raises(UserError, match=r"ffn_up\.weight holds NaN"):
        bundle_of(model.write(tmp_path / "model.gguf"))


def test_without_the_kernels_it_says_so_and_uses_openvino(tmp_path, tiny, bundle, monkeypatch, caplog):
    monkeypatch.setattr(library, "PATH", tmp_path / "absent.so")
    library.load_library.cache_clear()
    assert convert(tiny("llama"), tmp_path / "bundle", find_board("generic")).target == "openvino"
    assert "install a C compiler" in caplog.text
    with pytest.raises(UserError, match="install a C compiler"):
        CpuExecutor(open_bundle(bundle), ExecutorOptions())
