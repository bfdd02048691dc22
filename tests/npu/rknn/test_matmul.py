"""The int8 path, against the stand-in for librknnrt.so. Its products are integers, so its results are a board's."""

import ctypes
import re
import resource
import shutil
from dataclasses import replace
from itertools import cycle
from pydoc_data.topics import topics

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from common.errors import DeviceMissing, UserError
from edge.text.tokenizer import Tokenizer
from npu import golden
from npu.bundle.reader import open_bundle
from npu.cpu import abi
from npu.executor import Batch, ExecutorOptions
from npu.footprint import ModelSize
from npu.rknn.matmul.cutting import cut_columns, cut_rows
from npu.sharing import NpuUse
from npu.targets import open_executor
from npu.trace import trace
from tests.npu.test_oracles import DENSE, VARIANTS
from tests.oracles.models import oracle
from tests.support.command import write_tree
from tests.support.models import TinyModel
from tests.support.outside import shared
from tests.support.reference import Reference, all_logits, mean_kl
from tests.support.rknnlite import BOARD_FILES

TOKENS = list(range(20, 220))


class RoundingReference(Reference):
    """It rounds each token to 8 bits, with one scale, before each dense layer."""

    def linears(self, x, weights):
        scales = np.abs(x).max(-1, keepdims=True) / 127 + 1e-30
        return super().linears(np.round(x / scales) * scales, weights)


def assert_only_rounded(path, logits, tokens=TOKENS, expected=None):
    """Random weights amplify any rounding, each model's differently. Rounding the weights too may double the KL."""
    expected = Reference(path).run(tokens) if expected is None else expected
    assert mean_kl(expected, logits) < 2 * mean_kl(expected, RoundingReference(path).run(tokens)) + 1e-3


@pytest.fixture
def load(npu, int8_bundle):
    def make(path, board="rk3588", **options):
        options = {"device": "matmul", "rknn_library": npu.path} | options
        return open_executor(int8_bundle(path, board), ExecutorOptions(**options))

    return make


def logits_of(executor, tokens=TOKENS):
    """The executor must not have fallen back, or this would test the CPU."""
    executor.memory.reset()
    logits = all_logits(executor, tokens)
    assert executor.fault is None and executor.table.nanoseconds
    return logits


@pytest.mark.parametrize("name", [*DENSE, *VARIANTS])
def test_the_dense_oracles(load, name):
    path, tokens, expected = oracle(name)
    assert_only_rounded(path, logits_of(load(path, mode="eco"), tokens), tokens, expected)


def test_real_smollm2(smollm2, int8_bundle, load):
    path = smollm2("Q8_0")
    tokens = Tokenizer(int8_bundle(path, "rk3588").vocabulary()).encode(topics["types"][:2000])[:256]
    assert mean_kl(Reference(path).run(tokens), logits_of(load(path), tokens)) < 0.01


def test_only_placed_layers_and_enough_tokens_reach_the_npu(tiny, npu, load):
    executor, expected = load(tiny("llama")), Reference(tiny("llama")).run(TOKENS)
    npu.reset()
    logits = [executor.run(Batch(TOKENS[:150], [149]))]
    assert min(npu.runs_by_core) > 0.25 * sum(npu.runs_by_core)
    assert npu.runs_by_tokens[128] == npu.runs_by_tokens[32] > 0
    assert 2 * npu.runs_by_tokens[128] == sum(npu.runs_by_core)
    npu.reset()
    logits += [executor.run(Batch(TOKENS[150:165], [14])), executor.run(Batch(TOKENS[165:166], [0]))]
    assert not any(npu.runs_by_core)
    assert mean_kl(expected[[149, 164, 165]], np.concatenate(logits)) < 0.01


def test_eco_also_decodes_and_no_batch_or_core_changes_a_bit(tiny, npu, load):
    expected = logits_of(load(tiny("shared-kv"), mode="eco"))
    assert_only_rounded(tiny("shared-kv"), expected)
    for options in {"chunk": 1}, {"chunk": 7, "npu_cores": (1,)}, {"chunk": 131, "cores": (0, 0, 0, 0)}:
        assert np.array_equal(expected, logits_of(load(tiny("shared-kv"), mode="eco", **options)))
    assert npu.runs_by_tokens[1] > len(TOKENS)


@pytest.mark.parametrize(
    "shape",
    [
        {"width": 2592, "layers": 1, "types": (Quant.Q4_0, Quant.Q8_0)},  # several parts, and several pieces
        {"width": 2560, "layers": 1, "types": (Quant.Q4_0,)},  # one part of two rotated blocks
        {"architecture": "qwen2", "width": 72, "heads": 3, "kv_heads": 3, "head_size": 10},  # biases, and padding
    ],
    ids=["wide", "longest", "odd"],
)
def test_every_matmul_is_within_its_rounding_despite_outliers(tmp_path, int8_bundle, npu, load, shape):
    path, rng = TinyModel(**shape).write(tmp_path / "model.gguf"), np.random.default_rng(0)
    executor, reference = load(path, mode="eco", npu_cores=(0,)), Reference(path)
    shapes = trace(executor.spec).matrices
    for offload, tokens in zip(int8_bundle(path, "rk3588").manifest.offloads, cycle([131, 1, 6])):
        x = rng.standard_normal((tokens, shapes[offload.weights[0]].columns), np.float32)
        x[:, 3] *= 30  # without the rotation, this would cost the other columns 7%
        matrices = (abi.TiledMatrix * len(offload.weights))(
            *(executor._weights.matrix(name, x.shape[1]) for name in offload.weights)
        )
        outputs = [np.full((tokens, matrix.rows), np.nan, np.float32) for matrix in matrices]
        for matrix, output in zip(matrices, outputs, strict=True):
            matrix.out = output.ctypes.data
        op = abi.Op(a=x.ctypes.data, detail=ctypes.addressof(matrices), kind=abi.Kind.LINEAR, number=len(matrices))
        npu.reset()
        executor._kernels.run((abi.Op * 1)(op), abi.KernelStep(tokens=tokens))
        expected = np.hstack(reference.linears(x, offload.weights))
        errors = np.linalg.norm(np.hstack(outputs) - expected, axis=1) / np.linalg.norm(expected, axis=1)
        assert errors.max() < 0.02 and npu.runs_by_core[0] and not executor.table.has_failed


def test_huge_activations(beyond_fp16, load):
    assert_only_rounded(beyond_fp16, logits_of(load(beyond_fp16, mode="eco")))


def test_cuts_cover_a_layer_within_the_limits():
    assert [len(piece) for piece in cut_rows([6144, 6144], 3)] == [4096] * 3
    assert [list(map(len, cut_columns(size))) for size in (2560, 4096, 9216)] == [
        [2560],
        [2048] * 2,
        [2560] * 3 + [1536],
    ]
    for size, cores in zip(np.random.default_rng(0).integers(1, 300_000, 60).tolist(), [1, 2, 3] * 20, strict=True):
        for spans, most in (cut_rows([size], cores), 4096), (cut_columns(size), 2560):
            assert [0, *(span.stop for span in spans)] == [*(span.start for span in spans), size + -size % 32]
            assert all(0 < len(span) <= most and len(span) % 32 == 0 for span in spans)


def test_an_expert_goes_to_the_npu_when_enough_tokens_meet_it(tmp_path, npu, load):
    # Both experts are used, so no rounding can swap one.
    path = TinyModel("gemma4", experts=2, expert_size=64).write(tmp_path / "both.gguf")
    assert_only_rounded(path, logits_of(load(path)))

    def runs(experts):
        executor = load(TinyModel("gemma4", experts=experts, expert_size=32).write(tmp_path / f"{experts}.gguf"))
        npu.reset()
        executor.run(Batch(TOKENS[:16], []))
        return npu.runs_by_tokens[32]

    assert runs(2) - runs(32) == 2 * (2 + 2)  # each has two pieces for gate and up, and two for down
    assert runs(32) > 0


def test_the_cores_are_the_boards_or_the_chosen_ones(tiny, npu, load):
    for options, used in [({"board": "rk3576"}, [True, True, False]), ({"npu_cores": (2, 1)}, [False, True, True])]:
        npu.reset()
        logits_of(load(tiny("llama"), **options))
        assert list(map(bool, npu.runs_by_core)) == used
    with pytest.raises(UserError, match=r"rk3576 lacks; choose from \[0, 1\]"):
        load(tiny("llama"), "rk3576", npu_cores=(2,))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("allocation 1", "cannot allocate"),
        ("create 1", "cannot create a matmul of .*no memory"),
        ("run 1", "core 0 gave a timeout"),
        ("stale 5", "a wrong result"),
        ("flip 1", "a wrong result for a matmul of 128 x"),
    ],
)
def test_a_failure_at_the_start_leaves_all_to_the_cpu(tiny, npu, load, fault, cause):
    alive = npu.alive
    npu.fail(fault)
    executor = load(tiny("llama"))
    assert re.search(cause, executor.fault)
    assert (executor.device, executor.driver, npu.alive) == ("CPU", None, alive)
    assert np.array_equal(all_logits(executor, TOKENS), all_logits(load(tiny("llama"), device="CPU"), TOKENS))


@pytest.mark.parametrize("fault", ["allocation 40", "create 30", *(f"random 8 {seed}" for seed in range(6))])
def test_after_a_failed_allocation_the_npu_keeps_what_fits(tiny, npu, load, fault):
    alive, whole = npu.alive, load(tiny("shared-kv")).table.count
    npu.fail(fault)
    executor = load(tiny("shared-kv"))
    held = executor.table.count
    assert executor.device == "matmul" and held > 0
    # A random failure may pass when the layer is tried in the next domain.
    assert f"holds {held} of {whole} matmuls" in executor.fault if held < whole else fault.startswith("random")
    npu.reset()
    assert_only_rounded(tiny("shared-kv"), all_logits(executor, TOKENS))
    assert sum(npu.runs_by_core) and not executor.table.has_failed
    del executor
    assert npu.alive == alive


def test_layers_spread_over_domains_and_pass_over_a_full_one(tiny, npu, load, monkeypatch):
    def domains_used(**options):
        executor = load(tiny("shared-kv"), **options)
        npu.reset()
        assert np.array_equal(logits_of(executor), expected)
        return [domain for domain, runs in enumerate(npu.runs_by_domain) if runs]

    expected = logits_of(load(tiny("shared-kv")))
    npu.fail("domain 0")
    assert domains_used() == [1] and load(tiny("shared-kv"), npu_domains=1).device == "CPU"
    npu.fail("")
    monkeypatch.setattr("npu.rknn.placement.DOMAIN_BYTES", 2_000_000)
    assert domains_used()[:3] == [0, 1, 2] and domains_used(npu_domains=1) == [0]


def test_the_npu_keeps_to_its_budget(tiny, npu, load, int8_bundle):
    size = ModelSize.of(int8_bundle(tiny("shared-kv"), "rk3588"))
    budget = size.share.device_bytes // 2
    planned = replace(size, use=NpuUse(memory=budget)).share
    executor = load(tiny("shared-kv"), npu_memory=budget)
    assert 0 < planned.device_bytes <= budget and executor.table.count == len(planned.offloads)
    assert_only_rounded(tiny("shared-kv"), logits_of(executor))
    assert "no memory is left" in load(tiny("shared-kv"), npu_memory=0).fault


def test_a_core_that_gives_zeros_is_left_out(tiny, npu, load):
    expected = logits_of(load(tiny("llama")))
    npu.fail("zeros 1 1")
    executor = load(tiny("llama"))
    npu.reset()
    assert np.array_equal(all_logits(executor, TOKENS), expected)
    assert executor.device == "matmul" and "core 1 gave a wrong result" in executor.fault
    assert list(map(bool, npu.runs_by_core)) == [True, False, True]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("run 8", "gave a timeout"), ("zeros 8 2", "core 2 gave a wrong result"), ("stale 8", "gave a wrong result")],
)
def test_after_a_failure_in_a_step_the_cpu_finishes_it(tiny, npu, load, fault, cause):
    alive, executor, expected = npu.alive, load(tiny("llama")), Reference(tiny("llama")).run(TOKENS)
    npu.fail(fault)
    logits = all_logits(executor, TOKENS[:100])
    assert executor.device == "CPU" and cause in executor.fault and npu.alive == alive
    npu.reset()
    assert mean_kl(expected, np.concatenate([logits, all_logits(executor, TOKENS[100:])])) < 2e-3
    assert not any(npu.runs_by_core)


def test_all_is_given_back(tiny, npu, load):
    alive, executor = npu.alive, load(tiny("llama"))
    assert npu.alive > alive
    del executor
    assert npu.alive == alive


def test_descriptors_are_counted_before_the_library_could_crash(tiny, npu, load, monkeypatch):
    monkeypatch.setattr(resource, "setrlimit", lambda kind, limits: None)
    for limit, device in (520, "CPU"), (600, "matmul"):
        monkeypatch.setattr(resource, "getrlimit", lambda kind, limit=limit: (limit, limit))
        executor = load(tiny("llama"))
        assert f"open-file limit is {limit}; raise it" in executor.fault and executor.device == device
        assert any(npu.runs_by_core) == (device != "CPU")


def test_the_boards_own_library_is_found_and_checked(tmp_path, tiny, npu, load):
    root = write_tree(tmp_path, BOARD_FILES)
    library = root / "usr/lib/librknnrt.so"
    with pytest.raises(DeviceMissing, match="does not load"):
        load(tiny("llama"), rknn_library=library)
    library.write_bytes(npu.path.read_bytes() + b"librknnrt version: 2.3.0")
    with pytest.raises(DeviceMissing, match=r"2\.3\.0 is older than 2\.3\.2"):
        load(tiny("llama"), rknn_library=None, sysfs_root=root)
    library.write_bytes(npu.path.read_bytes() + b"librknnrt version: 2.3.2")
    executor = load(tiny("llama"), rknn_library=None, sysfs_root=root, device=None)
    assert executor.device == "NPU" and "int8 matmul, librknnrt 2.3.2, cores [0, 1, 2]" in executor.driver
    with pytest.raises(DeviceMissing, match="has no graphs"):
        load(tiny("llama"), device="graphs")


def test_a_released_bundle_needs_no_new_conversion(tmp_path, npu):
    bundle = open_bundle(shutil.copytree(shared("released/30d3cbc/rknn.bundle"), tmp_path / "bundle"))
    executor = open_executor(bundle, ExecutorOptions(device="matmul", rknn_library=npu.path, mode="eco"))
    assert golden.replay(bundle, executor, "f16").passed and executor.fault is None
