import platform
import subprocess
import sys

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from common.errors import UserError
from npu import golden
from npu.bundle.reader import open_bundle
from npu.embeddings import EmbeddingTable
from npu.executor import Batch, ExecutorOptions
from npu.openvino.runtime import ov
from npu.rope import cos_and_sin
from npu.targets import open_executor
from tests.oracles.models import oracle
from tests.support.graphs import pretend_gpu, report_peaks
from tests.support.models import TinyModel
from tests.support.outside import shared
from tests.support.reference import Reference, all_logits, mean_kl

TOKENS = list(range(20, 60))


def test_plain_openvino_runs_the_ir_from_its_own_state(bundle_of, tiny):
    bundle = bundle_of(tiny("shared-kv"), "openvino")
    opened, tokens, window, slots = open_bundle(bundle), list(range(20, 60)), 12, 40
    request = (
        ov.Core().compile_model(bundle / "model.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    )
    logits = []
    for position, token in enumerate(tokens):
        inputs = {name: EmbeddingTable(opened, table).gather([token]) for name, table in opened.manifest.tables.items()}
        for index, rope in enumerate(opened.manifest.spec.ropes):
            inputs[f"cos.{index}"], inputs[f"sin.{index}"] = cos_and_sin(rope, np.array([position]), 0)
        for kind, size in (("global", slots), ("window12", window)):
            inputs[f"slots.{kind}"] = np.array([position % size], np.int32)
            inputs[f"mask.{kind}"] = np.where(np.arange(size) <= position, 0, -np.inf).astype(np.float32)[None]
        logits.append(request.infer(inputs | {"wanted_rows": np.array([0], np.int32)})["logits"])
    assert mean_kl(Reference(tiny("shared-kv")).run(tokens), np.concatenate(logits)) < 1e-4
    sizes = {state.name: state.state.shape[2] for state in request.query_state()}
    assert sizes == {
        f"{kind}.{layer}": slots if layer % 2 else window for kind in ("keys", "values") for layer in range(4)
    }


def test_plain_global_layers_run_fused(tiny, executor_of):
    runtime = executor_of(tiny("llama"), "openvino").request.get_compiled_model().get_runtime_model()
    kinds = [node.get_rt_info()["layerType"].astype(str) for node in runtime.get_ops()]
    assert kinds.count("PagedAttention") == (2 if platform.machine() == "x86_64" else 0)


def test_the_recurrent_state_is_in_the_ir_and_the_delta_rule_runs_fused(tiny, executor_of):
    executor = executor_of(tiny("delta"), "openvino")
    names = {state.name for state in executor.request.query_state()}
    assert names == {f"{kind}.{layer}" for kind in ("history", "matrix") for layer in (0, 1, 3)}
    runtime = executor.request.get_compiled_model().get_runtime_model()
    assert [node.get_rt_info()["layerType"].astype(str) for node in runtime.get_ops()].count("GatedDeltaNet") == 3


def running_nodes(executor, kind):
    nodes = executor.request.get_compiled_model().get_runtime_model().get_ops()
    return [node for node in nodes if node.get_rt_info()["layerType"].astype(str) == kind]


@pytest.mark.parametrize("name", ["qwen35moe", "lfm2moe"])
def test_only_the_chosen_experts_are_multiplied(executor_of, name):
    executor = executor_of(oracle(name).path, "openvino", kv="f32")
    assert len(running_nodes(executor, "GatherMatmul")) == 3 * sum(bool(each.experts) for each in executor.spec.layers)
    assert executor.run(Batch([1, 2], [])).shape == (0, executor.spec.vocabulary_size)


def test_quantised_experts_stay_compressed_and_keep_their_offsets(tmp_path, executor_of):
    model = TinyModel("gemma4", layers=1, width=256, head_size=64, experts=4, expert_size=256, types=(Quant.Q4_K,))
    model.tensors["blk.0.ffn_down_exps.weight"][0][:, ::3, :2] = 0  # no scale, but an offset
    path = model.write(tmp_path / "model.gguf")
    executor = executor_of(path, "openvino", kv="f32")
    assert [node.get_input_element_type(1) for node in running_nodes(executor, "GatherMatmul")] == [ov.Type.i4] * 3
    assert mean_kl(Reference(path).run(TOKENS), all_logits(executor, TOKENS)) < 1e-5


def test_q6_k_and_stray_floats_get_the_int8_kernels_groups(tmp_path, executor_of, monkeypatch):
    model, groups, compile_model = TinyModel(width=256, head_size=64, types=(Quant.Q6_K,)), [], ov.Core.compile_model
    model.types = (Quant.F32,)
    model.matrix("blk.0.attn_v", 128, 256)

    def watched(core, graph, *arguments):
        large = (op for op in graph.get_ops() if op.get_type_name() == "Constant" and np.prod(op.shape) >= 128 * 256)
        groups.append({op.shape[-1] for op in large})
        return compile_model(core, graph, *arguments)

    monkeypatch.setattr(ov.Core, "compile_model", watched)
    path = model.write(tmp_path / "model.gguf")
    for kv, limit in ("f16", 5e-3), ("f32", 1e-5):
        assert mean_kl(Reference(path).run(TOKENS), all_logits(executor_of(path, "openvino", kv=kv), TOKENS)) < limit
    assert groups == [{32}, {16, 256}]


@pytest.mark.parametrize(("shape", "fused"), [("shared-kv", 6), ("wide-window", 0), ("experts", 2)])
def test_the_gpu_gets_f16_and_fused_attention(tiny, executor_of, monkeypatch, shape, fused):
    compiled, executor = pretend_gpu(monkeypatch), executor_of(tiny(shape), "openvino", device="GPU", chunk=16)
    ((kinds, config),) = compiled
    assert kinds.count("ScaledDotProductAttention") == fused and config["INFERENCE_PRECISION_HINT"] == "f16"
    assert executor.run(Batch(TOKENS[:8], [])).size == 0
    assert mean_kl(Reference(tiny(shape)).run(TOKENS)[8:], all_logits(executor, TOKENS[8:])) < 5e-4


def test_an_ir_without_scaling_keeps_f32_on_the_gpu(monkeypatch):
    compiled, bundle = pretend_gpu(monkeypatch), open_bundle(shared("released/59f6fff/openvino.bundle"))
    assert golden.replay(bundle, open_executor(bundle, ExecutorOptions(device="GPU", context=128)), "f16").passed
    assert compiled[0][1]["INFERENCE_PRECISION_HINT"] == "f32"


def test_no_node_leaves_fp16s_range(beyond_fp16, executor_of, monkeypatch):
    """But for the mask, and the squares in a norm, which the GPU's kernel sums in f32."""
    monkeypatch.setattr("npu.openvino.executor.HIDDEN", np.float32(-30_000))
    report_peaks(monkeypatch, passed_over=("Power", "ReduceMean", "ReadValue", "Assign"))
    executor = executor_of(beyond_fp16, "openvino", kv="f32")
    assert mean_kl(Reference(beyond_fp16).run(TOKENS), all_logits(executor, TOKENS)) < 1e-5
    assert 0 < executor.request.get_tensor("peaks").data.max() < 65504


def test_compiles_once(tiny, executor_of, monkeypatch):
    compilations, compile_model = [], ov.Core.compile_model
    monkeypatch.setattr(ov.Core, "compile_model", lambda *args: compilations.append(1) or compile_model(*args))
    all_logits(executor_of(tiny("shared-kv"), "openvino", context=100, chunk=88), list(range(100)))
    assert len(compilations) == 1


@pytest.mark.parametrize(("options", "cause"), [({"kv": "q8_0"}, "no q8_0 KV"), ({"device": "TPU"}, "'TPU'.*CPU")])
def test_refuses_by_name(tiny, executor_of, options, cause):
    with pytest.raises(UserError, match=cause):
        executor_of(tiny("llama"), "openvino", **options)


def test_serving_imports_no_converter_and_no_analytics():
    code = "import sys, edge.cli.main, npu.openvino.executor, npu.cpu.executor; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "openvino" in modules
    assert not [name for name in modules if name.startswith(("converters", "openvino_telemetry", "huggingface_hub"))]
