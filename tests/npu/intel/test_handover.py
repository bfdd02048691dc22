"""The graphs and the kernels on one memory. The NPU plugin has the CPU behind it."""

import functools
import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from boards.profile import find_board
from converters.convert import convert
from npu.bundle.reader import open_bundle
from npu.executor import Batch, ExecutorOptions, feed
from npu.intel import system
from npu.intel.pieces import cut_batch
from npu.intel.plugin import npu_config
from npu.intel.runner import GraphRunner
from npu.openvino.runtime import ov
from npu.selection import open_tried
from npu.targets import open_executor
from tests.oracles.models import oracle
from tests.support.command import output, write_tree
from tests.support.drafters import drafts, predicting_model
from tests.support.graphs import pretend_gpu, requests_of
from tests.support.reference import Reference, all_logits, mean_kl

pytestmark = pytest.mark.slow
TOKENS = list(range(20, 220))
PAIR = "npuw-cpu+CPU"
GPU_FILES = {
    "sys/class/drm/renderD128/device/vendor": "0x8086",
    "dev/dri/renderD128": "",
    "etc/OpenCL/vendors/intel.icd": "/usr/lib/libigdrcl.so",
    "usr/lib/libOpenCL.so.1": "",
}


@pytest.fixture
def graph_tokens(monkeypatch):
    """The number of tokens in each step that a graph ran."""
    counts, run = [], GraphRunner.run
    monkeypatch.setattr(GraphRunner, "run", lambda *arguments: counts.append(arguments[-1]) or run(*arguments))
    return counts


def handover_kls(executor, path, tokens, expected):
    """Past the window, and then after a roll: the graph prefills 48 tokens, and the kernels decode 16, in turn."""
    reference, kls = Reference(path), []

    def in_turn(run):
        wanted = [index for index in range(len(run)) if index % 64 >= 48]
        return wanted, executor.run(Batch(run, wanted))

    in_turn(tokens[:24])
    executor.memory.pin()
    wanted, logits = in_turn(tokens[24:216])
    kls.append(mean_kl(expected[24:][wanted], logits))
    reference.run(tokens[:216])
    executor.memory.shift(100)
    reference.delete(24, 124)
    wanted, logits = in_turn(tokens[:128])
    assert executor.fault is None
    return [*kls, mean_kl(reference.run(tokens[:128])[wanted], logits)]


@pytest.mark.parametrize("name", ["gemma4", "gemma4_moe", "qwen35moe"])
def test_the_plugin_prefills_and_the_kernels_decode(executor_of, graph_tokens, name):
    path, tokens, expected = oracle(name)
    executor = executor_of(path, "intel-npu", device=PAIR, context=256)
    graph_tokens.clear()
    assert max(handover_kls(executor, path, tokens, expected)) < 5e-3
    assert graph_tokens == [24] + [48] * 5


def test_the_graphs_can_also_decode_a_mixture(tiny, executor_of, graph_tokens):
    executor = executor_of(tiny("experts"), "intel-npu", kv="f32", context=100)
    graph_tokens.clear()
    logits = executor.run(Batch(TOKENS[:40], [39, 37, 38]))
    assert mean_kl(Reference(tiny("experts")).run(TOKENS[:40])[[39, 37, 38]], logits) < 1e-5
    assert graph_tokens == [37, 1, 1, 1] and not any("exps" in name for name in names_held(executor))


def names_held(executor):
    return [name for offload in executor._bundle.manifest.offloads for name in offload.weights]


def test_quantised_kv_serves_both(tiny, executor_of, graph_tokens):
    path, wanted = tiny("quantisable"), [*range(60, 70), *range(130, 140)]
    logits = executor_of(path, "intel-npu", device=PAIR, kv="q8_0", context=200).run(Batch(TOKENS[:140], wanted))
    assert mean_kl(Reference(path).run(TOKENS[:140])[wanted], logits) < 2e-3 and graph_tokens[-2:] == [60, 60]


def test_the_graph_leaves_all_that_drafting_needs(tmp_path, executor_of, graph_tokens):
    """A prediction block's keys, and recurrent state from which tentative tokens can be taken back."""
    path, results = predicting_model().write(tmp_path / "model.gguf"), []
    for target, device in ("cpu", None), ("intel-npu", PAIR):
        executor = executor_of(path, target, device=device, kv="f32", context=200)
        executor.run(Batch(TOKENS[:44], [41, 42, 43], tentative=3))
        executor.memory.truncate(42)
        logits = executor.run(Batch(TOKENS[100:140], [39]))
        results.append(np.concatenate([logits, drafts(executor, TOKENS[:2])]))
    assert mean_kl(*results) < 1e-4 and graph_tokens[-2:] == [41, 39]


def test_a_batch_is_never_cut_inside_a_picture():
    def cuts(batch, least_run=16, has_decode_graph=False):
        return [(piece.worker, piece.stop) for piece in cut_batch(batch, least_run, has_decode_graph)]

    tokens = range(256)
    assert cuts(Batch(tokens, [255])) == [("prefill", 128), ("prefill", 255), ("kernels", 256)]
    assert cuts(Batch(tokens, [], bidirectional=[range(100, 140)])) == [("prefill", at) for at in (100, 228, 256)]
    wide = Batch(tokens, [255], bidirectional=[range(20, 220)])
    assert cuts(wide, 2, True) == [("prefill", 20), ("kernels", 220), ("prefill", 255), ("decode", 256)]
    assert cuts(Batch(range(9), [7, 8]), None, True) == [("kernels", 7), ("decode", 8), ("decode", 9)]
    assert cuts(Batch(range(30), [], tentative=4)) == [("prefill", 26), ("kernels", 30)]


def test_the_kernels_go_on_where_no_graph_compiles(tiny, executor_of, graph_tokens, monkeypatch):
    compile_model, tokens = ov.Core.compile_model, TOKENS * 3

    def only_small(core, model, *arguments):
        if model.input("mask.global").shape[1] > 640:
            raise RuntimeError("too large")
        return compile_model(core, model, *arguments)

    monkeypatch.setattr(ov.Core, "compile_model", only_small)
    executor = executor_of(tiny("llama"), "intel-npu", device=PAIR, context=1000)
    graph_tokens.clear()
    *_, logits = feed(executor, tokens)
    assert mean_kl(Reference(tiny("llama")).run(tokens)[-1:], logits) < 1e-3 and graph_tokens == [128] * 4
    assert executor.device == PAIR and "CPU works beyond 512 tokens" in executor.fault


def test_without_an_npu_it_is_the_cpu_target_and_needs_no_openvino(tmp_path, tiny, bundle_of, executor_of):
    path = tiny("delta")
    bundle, options = open_bundle(bundle_of(path, "intel-npu")), ExecutorOptions(sysfs_root=tmp_path)
    executor = open_tried(bundle, options)
    assert (executor.device, executor.driver, executor.fault) == ("CPU", None, None)
    assert np.array_equal(all_logits(executor, TOKENS), all_logits(executor_of(path), TOKENS))
    write_tree(tmp_path, {"dev/accel/accel0": ""})
    assert "install Intel's linux-npu-driver" in open_tried(bundle, options).fault
    code = "import sys, npu.intel.executor, npu.intel.placement; assert 'openvino' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_gpu_is_found_and_takes_part(tmp_path, tiny, executor_of, monkeypatch):
    def lacks():
        return [each.name for each in system.findings(tmp_path) if "to use the GPU" in each.value and not each.remedy]

    assert lacks() == ["GPU device", "GPU runtime", "OpenCL loader"]
    write_tree(tmp_path, GPU_FILES)
    compiled, path = pretend_gpu(monkeypatch), tiny("shared-kv")
    load = functools.partial(executor_of, path, "intel-npu", device=None, sysfs_root=tmp_path, cache_dir=tmp_path)
    load()
    (speeds,) = tmp_path.glob("speeds-*.json")
    speeds.write_text(json.dumps({"seconds": {"prefill": {"GPU": 1, "CPU": 2}, "decode": {"GPU": 2, "CPU": 1}}}))
    executor = load()
    assert not lacks() and (executor.device, executor.fault) == ("GPU+CPU", None)
    assert len(set(requests_of(executor))) == 1  # so it holds the weights once, for every context
    kinds, config = compiled[-1]
    assert kinds.count("ScaledDotProductAttention") == 3 and config["INFERENCE_PRECISION_HINT"] == "f16"
    assert mean_kl(Reference(path).run(TOKENS)[-1:], executor.run(Batch(TOKENS, [199]))) < 1e-3


@pytest.mark.parametrize(("minor", "has_dq"), [(27, False), (28, True)])
def test_the_plugins_settings_follow_the_compiler_and_are_known_to_it(tiny, executor_of, monkeypatch, minor, has_dq):
    properties = {"NPU_COMPILER_VERSION": 7 << 16 | minor, "DEVICE_ARCHITECTURE": "5010", "NPU_MAX_TILES": 3}
    properties["SUPPORTED_PROPERTIES"] = {"NPU_COMPILER_DYNAMIC_QUANTIZATION": "RW"} if has_dq else {}
    config = npu_config(
        SimpleNamespace(set_property=lambda *_: None, get_property=lambda _, key: properties[key]), "NPU"
    )
    assert config["NPUW_MM_GATED"] == ("YES" if minor == 28 else "NO") and config["NPU_TILES"] == 3
    assert ("NPU_COMPILER_DYNAMIC_QUANTIZATION" in config) == has_dq != ("NPUW_DCOFF_TYPE" in config)
    own = {key: value for key, value in config.items() if key.startswith(("NPUW", "NPU_USE"))}  # the rest needs a chip
    monkeypatch.setattr("npu.intel.device.partitioner_config", lambda device: own | {"NPUW_DEVICES": device})
    executor = executor_of(tiny("k-equals-v"), "intel-npu", context=100)
    expected = Reference(tiny("k-equals-v")).run(TOKENS[:50])[-1:]
    assert mean_kl(expected, executor.run(Batch(TOKENS[:50], [49]))) < 1e-3 and executor.fault is None


def test_the_plan_counts_the_devices_in_use(tmp_path, tiny):
    convert(tiny("shared-kv"), tmp_path / "bundle", find_board("panther-lake"))

    def plan(*options):
        report = json.loads(output("plan", tmp_path / "bundle", "--board", "panther-lake", "--json", *options))
        return report["weights_bytes"], report["accelerator_bytes"]

    alone, usual, eco, both = plan("--device", "CPU"), plan(), plan("--mode", "eco"), plan("--device", "NPU+GPU")
    assert 0 == alone[1] < usual[1] < eco[1] < both[1] and alone[0] == usual[0] > 10 * eco[0]
    executor = open_executor(open_bundle(tmp_path / "bundle"), ExecutorOptions(device=PAIR, context=100))
    (request,) = requests_of(executor)
    assert "logits" not in [port.any_name for port in request.model_outputs]
