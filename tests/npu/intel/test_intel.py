import json
import subprocess
import sys

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from boards.profile import find_board
from common.errors import DeviceError, UserError
from converters.convert import convert
from npu import golden
from npu.bundle.reader import open_bundle
from npu.executor import Batch, ExecutorOptions
from npu.intel import choice, system
from npu.intel.shapes import PHASES
from npu.openvino.runtime import ov
from npu.targets import open_executor
from tests.support.bundles import tiny_sample
from tests.support.command import write_tree
from tests.support.graphs import report_peaks, requests_of
from tests.support.models import RECURRENT_SHAPES, TinyModel
from tests.support.outside import shared
from tests.support.reference import Reference, all_logits, mean_kl

pytestmark = pytest.mark.slow
TOKENS = list(range(20, 90))


def large_constants(folder):
    model = ov.Core().read_model(folder / "decode.xml", folder / "model.bin")
    constants = [op for op in model.get_ops() if op.get_type_name() == "Constant" and np.prod(op.shape) > 4000]
    return {(op.get_element_type().get_type_name(), op.shape[-1]) for op in constants}


def test_the_graphs_are_static_and_share_f16_weights(tiny, bundle_of):
    folder = bundle_of(tiny("shared-kv"), "intel-npu")
    for name, tokens in (("prefill.xml", 128), ("decode.xml", 1)):
        model = ov.Core().read_model(folder / name, folder / "model.bin")
        assert not model.is_dynamic() and not model.get_sinks() and model.input("token_embd").shape[0] == tokens
    assert {kind for kind, _ in large_constants(folder)} == {"f16"}
    assert open_bundle(folder).manifest.requantisation_kl is None


def converted(model, folder, **options):
    path = model.write(folder / "model.gguf")
    convert(path, folder / "bundle", find_board("panther-lake"), context=300, sample_text=tiny_sample, **options)
    return path, open_bundle(folder / "bundle")


def test_regrouped_weights_take_the_npus_form_at_the_reported_cost(tmp_path):
    model = TinyModel(width=256, head_size=64, types=(Quant.Q4_K, Quant.Q6_K, Quant.Q8_0))
    model.tensors["blk.0.ffn_up.weight"][0][:2] = 0
    path, bundle = converted(model, tmp_path, regroup=True)
    assert large_constants(bundle.folder) == {("i4", 128), ("i8", 256)}
    executor = open_executor(bundle, ExecutorOptions(device="npuw-cpu"))
    measured = mean_kl(Reference(path).run(TOKENS), all_logits(executor, TOKENS))
    assert bundle.manifest.requantisation_kl == pytest.approx(measured, rel=0.5) and measured < 0.3
    assert golden.replay(bundle, executor, "f16").passed


def test_four_bit_weights_keep_the_files_own_groups(tmp_path):
    model = TinyModel(width=256, head_size=64, types=(Quant.F16, *[Quant.Q4_0, Quant.Q4_K, Quant.Q4_1] * 5))
    path, bundle = converted(model, tmp_path)
    assert large_constants(bundle.folder) == {("i4", 32), ("f16", 256)} and bundle.manifest.requantisation_kl is None
    executor = open_executor(bundle, ExecutorOptions(device="npuw-cpu"))
    assert mean_kl(Reference(path).run(TOKENS)[[68, 69]], executor.run(Batch(TOKENS, [68, 69]))) < 1e-3


@pytest.mark.parametrize("kv", ["f16", "f32"])
def test_as_many_kv_heads_as_heads(tiny, executor_of, kv):
    """With f16 the plugin refused such a graph, and with f32 it mixed up queries and keys."""
    path = tiny("own-kv-heads")
    logits = executor_of(path, "intel-npu", kv=kv, context=100).run(Batch(TOKENS, [68, 69]))
    assert mean_kl(Reference(path).run(TOKENS)[[68, 69]], logits) < 1e-4


@pytest.mark.parametrize("shape", RECURRENT_SHAPES)
def test_padding_leaves_no_trace_in_the_state(tiny, executor_of, shape):
    padded, exact = (
        executor_of(tiny(shape), "intel-npu", device="openvino-cpu", kv="f32", context=100) for _ in range(2)
    )
    for start, stop in [(0, 2), (2, 4), (4, 50)]:  # the first two are shorter than a convolution
        padded.run(Batch(TOKENS[start:stop], []))
        all_logits(exact, TOKENS[start:stop])  # a token at a time
        for layer, arrays in exact.memory.checkpoint().layers.items():
            for array, other in zip(arrays, padded.memory.checkpoint().layers[layer], strict=True):
                np.testing.assert_allclose(other, array, atol=1e-4)


def test_a_repeated_token_keeps_the_delta_rule_in_range(tmp_path, executor_of, monkeypatch):
    """Equal keys and no decay are the worst case for solving a chunk."""
    model, tokens = TinyModel(**RECURRENT_SHAPES["delta"]), [30] * 128
    model.tensors["blk.0.ssm_a"][0][:] = -1e-6
    model.tensors["blk.1.ssm_a"][0][:] = -1e4
    path = model.write(tmp_path / "model.gguf")
    report_peaks(monkeypatch)
    executor = executor_of(path, "intel-npu", device="openvino-cpu", context=200)
    assert mean_kl(Reference(path).run([*tokens, 40])[-2:], executor.run(Batch([*tokens, 40], [127, 128]))) < 1e-4
    assert 0 < highest_peak(executor) < 65504


def test_a_long_prompt_passes_through_every_context_size_without_compiling(tiny, executor_of, monkeypatch):
    executor, tokens = executor_of(tiny("k-equals-v"), "intel-npu", context=2100, chunk=2100), TOKENS * 30
    monkeypatch.delattr(ov.Core, "compile_model")
    expected, sizes = Reference(tiny("k-equals-v")).run(tokens), []
    for start, stop in [(0, 500), (500, 600), (600, 2100)]:
        assert mean_kl(expected[stop - 1 : stop], executor.run(Batch(tokens[start:stop], [stop - start - 1]))) < 5e-3
        sizes.append(executor._storage.slots[None])
    assert sizes == [512, 2048, 2100]


def highest_peak(executor):
    return max(request.get_tensor("peaks").data.max() for request in requests_of(executor))


def test_no_node_leaves_fp16s_range(beyond_fp16, executor_of, monkeypatch):
    report_peaks(monkeypatch)
    executor = executor_of(beyond_fp16, "intel-npu", device="openvino-cpu", context=100)
    assert mean_kl(Reference(beyond_fp16).run(TOKENS)[[68, 69]], executor.run(Batch(TOKENS, [68, 69]))) < 1e-3
    assert 0 < highest_peak(executor) < 65504


def test_compiled_graphs_are_cached(tmp_path, tiny, executor_of):
    def run():
        logits = executor_of(tiny("llama"), "intel-npu", device="openvino-cpu", context=100, cache_dir=tmp_path).run(
            Batch(TOKENS, [9])
        )
        return logits.tolist(), {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.blob")}

    first = run()
    assert len(first[1]) == 2 and run() == first


START = """
import sys
from pathlib import Path
from npu.bundle.reader import open_bundle
from npu.executor import Batch, ExecutorOptions
from npu.targets import open_executor
from tests.support.graphs import requests_of
options = ExecutorOptions(device="npuw-cpu", context=100, cache_dir=Path(sys.argv[2]))
executor = open_executor(open_bundle(Path(sys.argv[1])), options)
cached = [each.get_compiled_model().get_property("LOADED_FROM_CACHE") for each in requests_of(executor)]
print(cached, executor.run(Batch(range(20, 90), [68, 69])).argsort().tolist())
"""


def test_the_npu_plugins_cache_hits_in_a_new_process(tmp_path, bundle_of, executor_of):
    path = TinyModel(layers=6, types=(Quant.Q4_0,)).write(tmp_path / "model.gguf")
    folder, cache = bundle_of(path, "intel-npu"), tmp_path / "compiled"
    ranks = executor_of(path, "intel-npu", context=100, cache_dir=cache).run(Batch(TOKENS, [68, 69])).argsort().tolist()
    blobs = sorted(cache.iterdir())
    second = subprocess.run([sys.executable, "-c", START, folder, cache], capture_output=True, text=True, check=True)
    assert second.stdout == f"[True, True] {ranks}\n" and sorted(cache.iterdir()) == blobs
    blobs[0].unlink()
    blobs[0].write_bytes(b"cut short")  # one graph is then compiled, and the other comes from the cache
    assert (
        executor_of(path, "intel-npu", context=100, cache_dir=cache).run(Batch(TOKENS, [68, 69])).argsort().tolist()
        == ranks
    )


def devices_of(executor):
    return [executor.runners[phase].device.name if phase in executor.runners else "CPU" for phase in PHASES]


def test_prefill_and_decode_on_different_devices(tiny, executor_of):
    executor = executor_of(tiny("conv"), "intel-npu", device="npuw-cpu + cpu", context=100)
    assert executor.device == "npuw-cpu+CPU" and executor.driver.startswith("prefill on npuw-cpu, decode on CPU")
    wanted = [30, 31, 32, 69]
    assert mean_kl(Reference(tiny("conv")).run(TOKENS)[wanted], executor.run(Batch(TOKENS, wanted))) < 1e-4
    for name in ("CPU+", "CPU+CPU+CPU"):
        with pytest.raises(UserError, match=r"PREFILL\+DECODE"):
            executor_of(tiny("conv"), "intel-npu", device=name)


def test_devices_are_chosen_by_measuring_once(tmp_path, tiny, executor_of, monkeypatch):
    def start():
        return executor_of(tiny("llama"), "intel-npu", mode="fast", context=100, cache_dir=tmp_path)

    first = start()
    (path,) = tmp_path.glob("speeds-*.json")
    seconds = json.loads(path.read_text())["seconds"]
    assert all(0 < seconds[phase][name] < 60 for phase in ("prefill", "decode") for name in ("npuw-cpu", "CPU"))
    monkeypatch.delattr(choice, "step_seconds")
    assert devices_of(start()) == devices_of(first)
    seconds = {"prefill": {"npuw-cpu": 1.1, "CPU": 1}, "decode": {"npuw-cpu": 1.3, "CPU": 1}}
    path.write_text(json.dumps({"version": 1, "seconds": seconds}))
    executor = start()
    assert devices_of(executor) == ["npuw-cpu", "CPU"] and executor.device == "npuw-cpu"


def lost(*arguments, **options):
    raise RuntimeError("ZE_RESULT_ERROR_DEVICE_LOST")


def test_a_bundle_of_graphs_alone_still_measures_and_falls_back(tmp_path, monkeypatch):
    bundle = open_bundle(shared("released/59f6fff/intel-npu.bundle"))
    open_executor(bundle, ExecutorOptions(device="npuw-cpu", mode="fast", context=128, cache_dir=tmp_path))
    assert any(tmp_path.glob("speeds-*.json"))
    executor = open_executor(bundle, ExecutorOptions(device="CPU+npuw-cpu", context=128, cache_dir=tmp_path))
    monkeypatch.setattr(requests_of(executor)[-1], "infer", lost)
    assert golden.replay(bundle, executor, "f16").passed and executor.device == "CPU" and "LOST" in executor.fault


def test_the_cpu_repeats_a_step_on_which_the_device_failed(tiny, executor_of, monkeypatch):
    executor = executor_of(tiny("conv"), "intel-npu", context=100)
    executor.run(Batch(TOKENS[:40], []))
    for request in requests_of(executor):
        monkeypatch.setattr(request, "infer", lost)
    assert mean_kl(Reference(tiny("conv")).run(TOKENS)[[68, 69]], executor.run(Batch(TOKENS[40:], [28, 29]))) < 1e-4
    assert executor.device == "CPU" and "npuw-cpu failed: ZE_RESULT_ERROR_DEVICE_LOST" in executor.fault


def test_a_missing_npu_is_explained(tmp_path, tiny, executor_of):
    if "NPU" in ov.Core().available_devices:
        pytest.skip("this machine has an NPU")
    with pytest.raises(DeviceError, match=r"no /dev/accel/accel0; .*intel_vpu"):
        executor_of(tiny("llama"), "intel-npu", device="NPU", sysfs_root=tmp_path)
    libraries = tmp_path / "usr/lib/x86_64-linux-gnu"
    write_tree(tmp_path, {"dev/accel/accel0": "", libraries / "libze_intel_npu.so.1.19.0": ""})
    faults = [finding.name for finding in system.findings(tmp_path) if finding.remedy]
    assert faults == ["NPU driver", "Level Zero loader", "NPU compiler"]
    write_tree(libraries, {"libze_loader.so.1": "", "libnpu_driver_compiler.so": ""})
    assert [finding.value for finding in system.findings(tmp_path) if finding.remedy] == ["1.19.0 is older than 1.28.0"]
