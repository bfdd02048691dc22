"""The models' own drafters, against transformers' logits."""

import json

import numpy as np
import pytest

from boards.profile import find_board
from common.errors import UserError
from converters.convert import convert
from converters.sizing import size_from_header
from npu.bundle.reader import open_bundle
from npu.executor import Batch, ExecutorOptions, feed
from npu.footprint import ModelSize
from npu.targets import TARGETS, open_executor
from tests.support.bundles import BOARDS, NPU_DEVICES
from tests.support.drafters import assistant_for, drafts, predicting_model
from tests.support.models import SHAPES, TOKENS, TinyModel
from tests.support.outside import require_rknn_toolkit, shared
from tests.support.reference import mean_kl


def converted(folder, model, drafter=None, target="cpu"):
    convert(model, folder / "bundle", find_board(BOARDS.get(target, "generic")), target, drafter=drafter)
    return open_bundle(folder / "bundle")


@pytest.mark.parametrize(("target", "kv", "limit"), [("cpu", "f32", 1e-5), ("cpu", "f16", 5e-3), ("rknn", "f16", 5e-3)])
def test_the_assistant_matches_its_oracle(tmp_path, target, kv, limit):
    if target == "rknn":
        require_rknn_toolkit()
    oracle = np.load(shared("oracles/gemma4_assistant.npz"))
    bundle = converted(tmp_path, shared("oracles/gemma4_drafted.gguf"), shared("oracles/gemma4_assistant.gguf"), target)
    executor = open_executor(bundle, ExecutorOptions(kv=kv, chunk=13, device=NPU_DEVICES.get(target)))
    tokens, own = oracle["tokens"].tolist(), np.load(shared("oracles/gemma4_drafted.npz"))["logits"]
    cases = list(zip(oracle["positions"], oracle["inputs"].tolist(), oracle["logits"], strict=True))
    for position, inputs, expected in cases[: 6 if target == "rknn" else None]:
        *_, logits = feed(executor, tokens[executor.memory.end : position])
        assert mean_kl(own[position - 1 : position], logits) < limit  # earlier drafts left no trace
        count = 3 if kv == "f32" else 1  # this random drafter multiplies any rounding error with each further draft
        assert mean_kl(expected[:count], drafts(executor, inputs)[:count]) < limit


@pytest.mark.parametrize(
    ("name", "target", "chunk"), [("qwen35", "cpu", 1), ("qwen35", "cpu", 13), ("qwen35moe", "cpu", 5)]
)
def test_the_prediction_block_matches_its_oracle(executor_of, name, target, chunk):
    oracle = np.load(shared(f"oracles/{name}.npz"))
    executor, tokens = executor_of(shared(f"oracles/{name}.gguf"), target, kv="f32"), oracle["tokens"].tolist()
    for stop in range(chunk, len(tokens) - 2, chunk)[:20]:
        logits = executor.run(Batch(tokens[stop - chunk : stop], [chunk - 1]))
        assert mean_kl(oracle["logits"][stop - 1 : stop], logits) < 1e-5
        assert mean_kl(oracle["mtp_logits"][stop - 1 : stop], drafts(executor, tokens[stop : stop + 3])[:1]) < 1e-5


@pytest.fixture(scope="module")
def predicting(tmp_path_factory):
    return predicting_model().write(tmp_path_factory.mktemp("predicting") / "model.gguf")


@pytest.mark.slow
def test_the_prediction_block_is_close_on_the_npu(executor_of, predicting):
    found = []
    for target in ("cpu", "rknn"):
        executor = executor_of(predicting, target)
        executor.run(Batch(range(20, 70), [49]))
        found.append(drafts(executor, [5, 6, 7]))
    assert mean_kl(*found) < 5e-3


def test_a_restored_memory_drafts_as_before(executor_of, predicting):
    executor = executor_of(predicting)
    executor.run(Batch(range(20, 50), []))
    assert not len(drafts(executor, [7]))  # the step kept no hidden state
    saved = executor.memory.save()
    executor.run(Batch([5], [0]))
    expected = drafts(executor, [7, 8, 9])
    executor.memory.reset()
    executor.run(Batch(range(100, 160), []))
    executor.memory.load(saved)
    executor.run(Batch([5], [0]))
    assert len(expected) == 3 and np.array_equal(expected, drafts(executor, [7, 8, 9]))


def test_a_drafter_is_counted_and_changes_no_other_bundle(tmp_path, tiny, bundle_of, predicting):
    plain = bundle_of(tiny("shared-kv"))
    assert "drafter" not in json.loads((plain / "manifest.json").read_text())["spec"]
    assisted = converted(tmp_path, tiny("shared-kv"), assistant_for("shared-kv").write(tmp_path / "assistant.gguf"))
    before, after = (ModelSize.of(each).footprint(512, "f16") for each in (open_bundle(plain), assisted))
    assert after.weights > before.weights + 50_000 and after.kv == before.kv
    before, after = (size_from_header(p, TARGETS["cpu"]).footprint(512, "f16") for p in (tiny("delta"), predicting))
    assert after.weights > before.weights + 50_000
    assert after.kv == before.kv + 512 * 2 * 2 * 32 * 2 + 4 * 64  # one layer's entries, and a hidden state


def test_a_draft_model_runs_as_it_would_alone_and_is_counted(tmp_path, tiny, bundle_of, executor_of):
    bundle = converted(tmp_path, tiny("llama"), tiny("delta"))
    executor, batch = open_executor(bundle, ExecutorOptions()), Batch(range(20, 50), [29])
    assert np.array_equal(executor.open_draft_model().run(batch), executor_of(tiny("delta")).run(batch))
    assert np.array_equal(executor.run(batch), executor_of(tiny("llama")).run(batch))
    both, *each = (
        ModelSize.of(b).footprint(512, "f16")
        for b in (bundle, *(open_bundle(bundle_of(tiny(s))) for s in ("llama", "delta")))
    )
    assert both.weights == sum(alone.weights for alone in each) and both.kv > sum(alone.kv for alone in each)
    (bundle.folder / "draft.weights.bin").unlink()
    with pytest.raises(UserError, match=r"draft\.weights\.bin is missing"):
        open_bundle(bundle.folder)


def test_a_wrong_drafter_is_refused(tmp_path, tiny):
    assistant, gemma = assistant_for("shared-kv").write(tmp_path / "assistant.gguf"), tiny("shared-kv")
    wider = TinyModel(**SHAPES["shared-kv"] | {"width": 96}).write(tmp_path / "wider.gguf")
    incomplete = assistant_for("shared-kv")
    foreign = TinyModel()
    foreign.keys["tokenizer.ggml.tokens"] = [*TOKENS[:-30], *reversed(TOKENS[-30:])]
    del incomplete.tensors["blk.1.ffn_down.weight"]
    for model, drafter, target, message in [
        (gemma, foreign.write(tmp_path / "foreign.gguf"), "cpu", "another vocabulary"),
        (tiny("llama"), assistant, "cpu", "drafts for Gemma 4"),
        (wider, assistant, "cpu", "assistant of another model"),
        (tiny("k-equals-v"), assistant, "cpu", "assistant of another model"),
        (gemma, incomplete.write(tmp_path / "incomplete.gguf"), "cpu", "incomplete.gguf lacks"),
        (gemma, assistant, "openvino", "runs no drafter"),
        (assistant, None, "cpu", "as --drafter"),
    ]:
        with pytest.raises(UserError, match=message):
            converted(tmp_path, model, drafter, target)
