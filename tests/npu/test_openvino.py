import platform
import subprocess
import sys

import numpy as np
import pytest

from common.errors import UserError
from npu.bundle.reader import open_bundle
from npu.embeddings import EmbeddingTable
from npu.openvino.runtime import ov
from npu.rope import cos_and_sin
from tests.support.reference import Reference, all_logits, mean_kl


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
