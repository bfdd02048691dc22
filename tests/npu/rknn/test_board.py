"""The board's side, against a stand-in for rknn-toolkit-lite2. The files are the real toolkit's."""

import os
import re
import resource

import numpy as np
import pytest

from common.errors import DeviceError
from edge.daemon.checks import self_test_once
from edge.settings import load_settings
from npu import golden
from npu.bundle.reader import open_bundle
from npu.executor import Batch, ExecutorOptions
from npu.targets import open_executor
from tests.support.command import write_tree
from tests.support.reference import Reference, mean_kl
from tests.support.rknnlite import Board

pytestmark = pytest.mark.slow
TOKENS = list(range(20, 170))


@pytest.fixture
def board(tmp_path, monkeypatch):
    return Board(tmp_path, monkeypatch)


@pytest.fixture
def bundle(tiny, bundle_of):
    return open_bundle(bundle_of(tiny("shared-kv"), "rknn", with_golden=True))


@pytest.fixture
def load(bundle, board):
    return lambda **options: open_executor(bundle, ExecutorOptions(device="graphs", sysfs_root=board.root, **options))


def assert_falls_back(tiny, executor, cause):
    assert mean_kl(Reference(tiny("shared-kv")).run(TOKENS)[-1:], executor.run(Batch(TOKENS, [149]))) < 1e-3
    assert executor.device == "CPU" and re.search(cause, executor.fault)


@pytest.mark.parametrize("mode", ["fast", "eco"])
def test_both_modes_share_one_cache(tiny, board, load, mode):
    executor, expected = load(mode=mode), Reference(tiny("shared-kv")).run(TOKENS)
    logits = [executor.run(Batch(TOKENS[:149], [148]))]
    for_prompt, board.calls = board.calls, []
    logits.append(executor.run(Batch(TOKENS[149:], [0])))
    assert mean_kl(expected[148:], np.concatenate(logits)) < 1e-3
    assert for_prompt.count(("blk.2.ffn_down.0.rknn", 128)) == 2
    if mode == "fast":
        assert not board.calls and not any(name.startswith(("blk.4", "blk.5", "output")) for name, _ in for_prompt)
    else:
        assert {("blk.0.attn_q.0.rknn", 1), ("blk.5.ffn_down.0.rknn", 1), ("output.0.rknn", 1)} <= set(board.calls)
    assert executor.fault is None
    assert {(context.core_mask, context.rknn_data) for context in board.contexts} == {(0b111, None)}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"proc/device-tree/compatible": "rockchip,rk3576\0"}, "for rk3588, and this board is rk3576; convert"),
        ({"dev/dri/by-path/platform-fdab0000.npu-render": None}, "no rknpu driver.*vendor kernel"),
        ({"dev/dri/by-path/platform-fdab0000.npu-render": None, "dev/accel/accel0": ""}, "mainline.*vendor kernel"),
        ({"sys/module/rknpu/version": "0.8.10"}, "0.8.10 is older than 0.9.7; update"),
        ({"usr/lib/librknnrt.so": None}, "librknnrt.so: not found; copy"),
        ({"usr/lib/librknnrt.so": "librknnrt version: 2.3.2 (x)"}, "2.3.2 is older than 2.5.0; copy"),
    ],
)
def test_a_board_that_is_not_ready_is_refused_before_loading(board, load, changes, cause):
    for name, text in changes.items():
        (board.root / name).unlink() if text is None else write_tree(board.root, {name: text})
    with pytest.raises(DeviceError, match=cause):
        load()
    assert not board.contexts


def test_permissions_descriptors_and_a_driver_that_only_the_runtime_sees(board, load, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match="groups render and video"):
        patch.setattr(os, "access", lambda path, mode: False)
        load()
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match=r"1024; raise it .*LimitNOFILE"):
        patch.setattr(resource, "getrlimit", lambda kind: (1024, 1024))
        load()
    board.driver = "0.9.2"
    with pytest.raises(DeviceError, match=r"0\.9\.2 is older"):
        load()


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("load_rknn", "cannot read"),
        ("init_runtime", "refused"),
        ("get_sdk_version", "version"),
        ("inference", "failed"),
    ],
)
def test_minus_one_and_none_become_faults(tiny, board, load, method, cause):
    board.failing = method
    assert_falls_back(tiny, load(), cause)


@pytest.mark.parametrize("spoil", [lambda y: y + np.inf, lambda y: y * np.nan, lambda y: y[:, 1:]])
def test_a_bad_output_is_a_fault(tiny, board, load, spoil):
    board.spoil = spoil
    assert_falls_back(tiny, load(), "not finite or has the wrong shape")


def test_an_interrupt_passes_through_the_kernels(board, load):
    def interrupt(y):
        raise KeyboardInterrupt

    board.spoil = interrupt
    with pytest.raises(KeyboardInterrupt):
        load().run(Batch(TOKENS, [0]))


@pytest.mark.parametrize(("cores", "mask"), [((0, 1), 0b11), ((2,), 0b100), ((1, 2), 0b100)])
def test_graphs_keep_to_the_chosen_cores(board, load, cores, mask):
    load(npu_cores=cores)
    assert {context.core_mask for context in board.contexts} == {mask}


def test_nonsense_only_above_2000_tokens_fails_the_check(tmp_path, bundle, board, load):
    executor, settings = load(), load_settings(state_dir=tmp_path)
    board.spoil = lambda y: y[:, ::-1] if executor.memory.length > 2000 else y
    verdict = golden.replay(bundle, executor, "f16")
    assert not verdict.passed and verdict.positions[-1].position >= 3000
    assert all((check.mean_kl > verdict.tolerance) == (check.position > 2000) for check in verdict.positions)
    with pytest.raises(DeviceError, match="fails the check"):
        self_test_once(bundle, settings, executor)


def test_the_daemon_checks_once_for_each_driver(tmp_path, bundle, board, load):
    def calls_to_verify():
        board.calls.clear()
        self_test_once(bundle, load_settings(state_dir=tmp_path), load(context=600))
        return len(board.calls)

    assert calls_to_verify() > 0 == calls_to_verify()
    board.driver = "0.9.9"
    assert calls_to_verify() > 0 == calls_to_verify()
