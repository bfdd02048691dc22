"""The oracles, rewritten as Ollama's converter writes such models; and keys that nothing reads."""

import jinja2
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from common.errors import UserError
from converters.architectures.registry import read_model
from converters.reading.model_file import open_model_file
from converters.vocabulary import read_chat_template, read_vocabulary
from tests.oracles.models import shared_oracle
from tests.support.models import RECURRENT_SHAPES, TinyModel, editable
from tests.support.reference import all_logits, mean_kl

VISION = {"v.patch_embd.weight": (np.zeros((4, 4), np.float32), Quant.F32)}


def opened(name):
    return editable(shared_oracle(name).path)


def rename(mapping, old, new):
    names = [name for name in mapping if name.endswith(old)]
    assert names, old
    mapping |= {name.removesuffix(old) + new: mapping.pop(name) for name in names}


def qwen35(model):
    keys, prefix = model.keys, f"{model.architecture}."
    rename(model.tensors, "ssm_dt.bias", "ssm_dt")
    count = keys[prefix + "block_count"] = keys[prefix + "block_count"] - keys.pop(prefix + "nextn_predict_layers")
    keys.pop(prefix + "attention.recurrent_layers", None)
    heads = keys[prefix + "attention.head_count_kv"]
    keys[prefix + "attention.head_count_kv"] = [heads * (f"blk.{i}.ssm_a" not in model.tensors) for i in range(count)]
    keys |= {
        prefix + "ssm.v_head_reordered": True,
        prefix + "rope.mrope_interleaved": True,
        prefix + "image_token_id": 5,
    }
    keys |= {prefix + "mrope_sections": [11, 11, 10], prefix + "vision.block_count": 2}
    names = {
        "eh_proj": "fc",
        "enorm": "pre_fc_norm_embedding",
        "hnorm": "pre_fc_norm_hidden",
        "shared_head_norm": "norm",
    }
    for name in [name for name in model.tensors if name.startswith(f"blk.{count}.")]:
        own, (data, kind) = name.split(".", 2)[2], model.tensors.pop(name)
        theirs = f"{names[own.split('.')[1]]}.weight" if own.startswith("nextn") else f"layers.0.{own}"
        model.tensors[f"mtp.{theirs}"] = (data - ("norm" in own), kind)


def gemma4_moe(model):
    rename(model.tensors, "ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale")


def gemma3(model):
    """The oracle has the published constants."""
    for key in ("attention.layer_norm_rms_epsilon", "rope.freq_base", "rope.scaling.type", "rope.scaling.factor"):
        del model.keys[f"gemma3.{key}"]
    model.keys["gemma3.context_length"] = 131_072
    for key, spare in {"tokens": "<image_soft_token>", "scores": 0.0, "token_type": 4}.items():
        if f"tokenizer.ggml.{key}" in model.keys:
            model.keys[f"tokenizer.ggml.{key}"] += [spare] * 600


def mistral3(model):
    for ours, theirs in {"yarn_beta_fast": "beta_fast", "yarn_beta_slow": "beta_slow"}.items():
        rename(model.keys, ours, theirs)
    rename(model.keys, "yarn_log_multiplier", "mscale_all_dim")
    rename(model.keys, "attention.temperature_scale", "rope.scaling_beta")
    model.keys |= {"mistral3.rope.scaling.mscale": 1.0, "mistral3.spatial_merge_size": 2}


def lfm2(model):
    rename(model.tensors, "token_embd_norm.weight", "output_norm.weight")


@pytest.mark.parametrize(
    ("name", "rewrite"),
    [*((each.__name__, each) for each in (qwen35, gemma4_moe, gemma3, mistral3, lfm2)), ("qwen35moe", qwen35)],
)
def test_ollamas_layout_gives_the_oracles_logits(tmp_path, executor_of, name, rewrite):
    model, (_, tokens, expected) = opened(name), shared_oracle(name)
    rewrite(model)
    model.tensors |= VISION
    executor = executor_of(model.write(tmp_path / "model.gguf"), kv="f32", context=len(tokens))
    assert mean_kl(expected, all_logits(executor, tokens)) < 1e-5


def test_ollamas_prediction_block_is_the_models_drafter(tmp_path):
    model = opened("qwen35")
    qwen35(model)
    spec, weights = read_model(open_model_file(model.write(tmp_path / "whole.gguf")), drafts=True)
    expected_spec, expected = read_model(open_model_file(shared_oracle("qwen35")[0]), drafts=True)
    assert spec == expected_spec and spec.drafter
    for name, vector in expected.vectors.items():
        np.testing.assert_allclose(weights.vectors[name], vector, atol=1e-6)
    del model.tensors["mtp.layers.0.attn_k.weight"]
    assert read_model(open_model_file(model.write(tmp_path / "partial.gguf")), drafts=True)[0].drafter is None


def spec_with(folder, keys, **shape):
    model = TinyModel(**shape)
    model.keys |= {f"{model.architecture}.{key}": value for key, value in keys.items()}
    return read_model(open_model_file(model.write(folder / f"{len(list(folder.iterdir()))}.gguf")))[0]


def test_gemma3s_nested_bases_are_read(tmp_path):
    theirs = spec_with(tmp_path, {"rope.global.freq_base": 5e5, "rope.local.freq_base": 2e4}, architecture="gemma3")
    assert theirs == spec_with(tmp_path, {"rope.freq_base": 5e5, "rope.freq_base_swa": 2e4}, architecture="gemma3")


def test_ministrals_default_pre_tokenizer_is_tekken(tmp_path):
    def vocabulary(pre):
        model = TinyModel("mistral3")
        model.keys |= {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.merges": ["t h"], "tokenizer.ggml.pre": pre}
        return read_vocabulary(open_model_file(model.write(tmp_path / f"{pre}.gguf")).metadata)

    assert vocabulary("default") == vocabulary("tekken")


@pytest.mark.parametrize(
    ("architecture", "token", "expected"),
    [
        ("gemma3", "<start_of_turn>", "^<start_of_turn>user\nHi<end_of_turn>\n<start_of_turn>model\n"),
        ("qwen3", "x", "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"),
    ],
)
def test_a_file_without_a_template_gets_its_familys_turns(tmp_path, architecture, token, expected):
    model = TinyModel(architecture)
    del model.keys["tokenizer.chat_template"]
    model.keys["tokenizer.ggml.tokens"] = [*model.keys["tokenizer.ggml.tokens"][:-1], token]
    template = jinja2.Template(read_chat_template(open_model_file(model.write(tmp_path / "model.gguf")).metadata))
    messages = [{"role": "user", "content": "Hi"}]
    assert template.render(messages=messages, bos_token="^", add_generation_prompt=True) == expected


@pytest.mark.parametrize(
    ("shape", "key", "value"),
    [
        ({}, "attention.clamp_kqv", 8.0),
        ({}, "attention.causal", False),
        ({}, "attention.sliding_window", 100),
        ({}, "logit_scale", 0.5),
        ({}, "rope.scaling.mscale", 0.7),
        ({}, "a_key_of_next_year", [1, 2]),
        (RECURRENT_SHAPES["delta"], "ssm.v_head_reordered", False),
        (RECURRENT_SHAPES["conv"] | {"window": 9}, "rope.freq_base_swa", 100.0),
    ],
)
def test_a_key_that_nothing_reads_is_refused_by_name(tmp_path, shape, key, value):
    with pytest.raises(UserError, match=rf"key \w+\.{key} = .* is not supported"):
        spec_with(tmp_path, {key: value}, **shape)


def test_keys_that_change_nothing_are_allowed(tmp_path):
    keys = {"vocab_size": 294, "attention.causal": True, "attention.sliding_window": 2048, "expert_used_count": 0}
    keys |= {"rope.scaling.type": "default", "rope.scaling.original_context_length": 8, "vision.patch_size": 14}
    assert spec_with(tmp_path, keys) == spec_with(tmp_path, {})
