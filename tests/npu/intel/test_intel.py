import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from common.errors import DeviceError
from npu import golden
from npu.bundle.reader import open_bundle
from npu.intel import system
from npu.openvino.runtime import opset, ov
from tests.support.command import write_tree
from tests.support.models import TinyModel
from tests.support.reference import Reference, all_logits, mean_kl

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


def test_quantised_weights_take_the_npus_form_at_the_reported_cost(tmp_path, bundle_of, executor_of):
    model = TinyModel(width=256, head_size=64, types=(Quant.Q4_K, Quant.Q6_K, Quant.Q8_0))
    model.tensors["blk.0.ffn_up.weight"][0][:2] = 0
    path = model.write(tmp_path / "model.gguf")
    bundle = open_bundle(bundle_of(path, "intel-npu", with_golden=True))
    assert large_constants(bundle.folder) == {("i4", 128), ("i8", 256)}
    executor = executor_of(path, "intel-npu", context=300)
    measured = mean_kl(Reference(path).run(TOKENS), all_logits(executor, TOKENS))
    assert bundle.manifest.requantisation_kl == pytest.approx(measured, rel=0.5) and measured < 0.3
    assert golden.replay(bundle, executor, "f16").passed


def test_a_long_prompt_passes_through_every_context_size_without_compiling(tiny, executor_of, monkeypatch):
    executor, tokens = executor_of(tiny("k-equals-v"), "intel-npu", context=2100, chunk=2100), TOKENS * 30
    monkeypatch.delattr(ov.Core, "compile_model")
    expected, sizes = Reference(tiny("k-equals-v")).run(tokens), []
    for start, stop in [(0, 500), (500, 600), (600, 2100)]:
        assert mean_kl(expected[stop - 1 : stop], executor.run(tokens[start:stop], [stop - start - 1])) < 5e-3
        sizes.append(executor._backings["keys.1"].array.shape[1])
    assert sizes == [512, 2048, 2100]


def test_no_node_leaves_fp16s_range(beyond_fp16, executor_of, monkeypatch):
    peaks, compile_model = [], ov.Core.compile_model

    def with_peaks(core, model, *arguments):
        floats = [node for node in model.get_ops() if node.get_type_name() not in ("Result", "Constant")]
        floats = [node for node in floats if node.get_output_element_type(0) == ov.Type.f32]
        each = [opset.reduce_max(opset.reshape(opset.absolute(node), [-1], False), [0], True) for node in floats]
        peak = opset.concat(each, 0)
        peak.output(0).set_names({"peaks"})
        model.add_results([opset.result(peak)])
        return compile_model(core, model, *arguments)

    monkeypatch.setattr(ov.Core, "compile_model", with_peaks)
    executor = executor_of(beyond_fp16, "intel-npu", device="CPU", context=100)
    assert mean_kl(Reference(beyond_fp16).run(TOKENS)[[68, 69]], executor.run(TOKENS, [68, 69])) < 1e-3
    peaks = [request.get_tensor("peaks").data.max() for request in executor._requests.values()]
    assert 0 < max(peaks) < 65504


def test_compiled_graphs_are_cached(tmp_path, tiny, executor_of):
    def run():
        logits = executor_of(tiny("llama"), "intel-npu", device="CPU", context=100, cache_dir=tmp_path).run(TOKENS, [9])
        return logits.tolist(), {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.blob")}

    first = run()
    assert len(first[1]) == 2 and run() == first


def test_a_missing_npu_is_explained(tmp_path, tiny, executor_of):
    if "NPU" in ov.Core().available_devices:
        pytest.skip("this machine has an NPU")
    with pytest.raises(DeviceError, match=r"no /dev/accel/accel0; .*intel_vpu"):
        executor_of(tiny("llama"), "intel-npu", device="NPU", sysfs_root=tmp_path)
    write_tree(tmp_path, {"dev/accel/accel0": "", "usr/lib/x86_64-linux-gnu/libze_intel_npu.so.1.19.0": ""})
    assert [finding.value for finding in system.findings(tmp_path) if finding.remedy] == ["1.19.0 is older than 1.28.0"]
