import contextlib
import struct

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from boards.profile import find_board
from common.errors import UserError
from converters.architectures.registry import read_model
from converters.convert import convert
from converters.reading.model_file import open_model_file
from converters.vocabulary import read_vocabulary
from tests.support.models import RECURRENT_SHAPES, TinyModel


def assert_refused(path, cause):
    with pytest.raises(UserError, match=cause):
        convert(path, path.parent / "out" / "bundle", find_board("generic"))
    assert not list(path.parent.glob("out/*"))


def header(tensors=0, keys=0, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n", "Git LFS pointer"),
        (b"PK\x03\x04", "not a GGUF file"),
        (b"GGUF", "cut short"),
        (header(version=1), "version 1"),
        (header(tensors=2**60), "claims 1152921504606846976 tensors"),
        (header(keys=2**60), "metadata keys"),
        (header(keys=1) + struct.pack("<Q", 2**60), "bytes in a string"),
        (header(keys=1) + struct.pack("<QcIIQ", 1, b"k", 9, 8, 2**40), "items in an array"),
        (header(keys=1) + struct.pack("<QcIIQ", 1, b"k", 9, 9, 1), "nested"),
        (header(tensors=1) + struct.pack("<QcI", 1, b"t", 2**30), "dimensions"),
        (header(tensors=1) + struct.pack("<QcIQIQ", 1, b"t", 1, 2**62, 0, 0), "cut short"),
        (header(tensors=1) + struct.pack("<QcIQIQ", 1, b"t", 1, 32, 999, 0), "unknown type 999"),
        (header(), "general.architecture is missing"),
    ],
)
def test_files_that_are_no_model(tmp_path, data, cause):
    (tmp_path / "model.gguf").write_bytes(data)
    assert_refused(tmp_path / "model.gguf", cause)


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_a_cut_file(tmp_path, share):
    path = TinyModel().write(tmp_path / "model.gguf")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    assert_refused(path, "cut short")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"llama.block_count": 2**31}, "block_count is 2147483648"),
        ({"llama.block_count": 1}, "blk.1.* has no place"),
        ({"llama.attention.head_count": 0}, "head_count is 0"),
        ({"llama.attention.head_count": 2**29}, "heads.*4096"),
        ({"llama.attention.head_count": 2**11}, "attn_q.weight has shape"),
        ({"llama.attention.head_count_kv": 3}, "cannot spread 4 heads over 3"),
        ({"llama.feed_forward_length": [64]}, "1 entries for 2 layers"),
        ({"llama.embedding_length": "wide"}, "not a usable int"),
        ({"llama.rope.freq_base": float("nan")}, "not a usable float"),
        ({"llama.rope.scaling.type": "dynamic"}, "'dynamic' is not supported"),
        ({"llama.rope.scaling.type": "yarn"}, "scaling.factor is missing"),
        ({"llama.attention.head_count_kv": 0}, "kv_heads"),
        ({"llama.nextn_predict_layers": 2}, "nextn_predict_layers is 2"),
        ({"prism.hadamard.block_size": 128}, "Hadamard"),
        ({"llama.expert_count": 8}, "mixture of 8 experts"),
        ({"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "jais"}, "pre-tokenizer 'jais'.*smollm"),
        ({"tokenizer.ggml.model": "bert"}, "tokenizer 'bert'"),
        ({"tokenizer.ggml.eos_token_id": 9999}, "9999 is outside"),
    ],
)
def test_unsound_metadata(tmp_path, keys, cause):
    model = TinyModel()
    model.keys |= keys
    assert_refused(model.write(tmp_path / "model.gguf"), cause)


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        ("blk.1.ffn_down.weight", None, "lacks the tensor blk.1.ffn_down.weight"),
        ("blk.1.ffn_gate.weight", None, "lacks the tensor blk.1.ffn_gate.weight"),
        ("token_embd.weight", None, "lacks the tensor token_embd.weight"),
        ("blk.0.attn_v.weight", None, "lacks the tensor blk.0.attn_v.weight"),
        ("blk.1.ffn_up.weight", (np.full((64, 64), np.nan, np.float16), Quant.F16), "ffn_up.weight holds NaN"),
        ("blk.1.ffn_up.weight", (np.zeros((64, 64), np.int32), Quant.I32), "type I32"),
        ("blk.0.attn_sinks.weight", (np.zeros(4, np.float32), Quant.F32), "attn_sinks.*not supported"),
        ("blk.0.ffn_up.scale", (np.ones(1, np.float32), Quant.F32), "ffn_up.scale.*NVFP4"),
        ("token_embd.scale", (np.ones(1, np.float32), Quant.F32), "token_embd.scale.*NVFP4"),
    ],
)
def test_unsound_tensors(tmp_path, name, tensor, cause):
    model = TinyModel("gemma4", window=8, local=(0,))
    model.tensors = {key: value for key, value in (model.tensors | {name: tensor}).items() if value}
    assert_refused(model.write(tmp_path / "model.gguf"), cause)


def test_another_architecture(tmp_path):
    assert_refused(TinyModel("gemma3n").write(tmp_path / "model.gguf"), "'gemma3n'.*gemma4, gemma3.*phi3")


def test_mamba_layers_are_refused_by_name(tmp_path):
    assert_refused(TinyModel("granitehybrid").write(tmp_path / "model.gguf"), "'granitehybrid'.*Mamba-2")


@pytest.mark.parametrize(
    ("shape", "keys", "cause"),
    [
        ("delta", {"qwen35.ssm.inner_size": 256}, "another size"),
        ("delta", {"qwen35.ssm.group_count": 3}, "4 value heads over 3"),
        ("delta", {"qwen35.ssm.state_size": 24}, "multiple of 16"),
        ("delta", {"qwen35.ssm.conv_kernel": 3}, "ssm_conv1d.weight has shape"),
        ("delta", {"qwen35.attention.recurrent_layers": [True] * 4}, "no layer owns keys"),
        ("delta", {"qwen35.attention.recurrent_layers": [False] * 4}, "attn_qkv.weight has shape"),
        ("conv", {"lfm2.shortconv.l_cache": 99}, "taps"),
        ("conv", {"lfm2.attention.causal": False}, "an encoder"),
    ],
)
def test_unsound_recurrent_layers(tmp_path, shape, keys, cause):
    model = TinyModel(**RECURRENT_SHAPES[shape])
    model.keys |= keys
    assert_refused(model.write(tmp_path / "model.gguf"), cause)


def test_a_corrupted_header_is_read_or_refused_but_never_a_crash(tmp_path, tiny):
    sound, rng, read = tiny("shared-kv").read_bytes(), np.random.default_rng(0), 0
    places = np.r_[0 : sound.index(b"<0x01>"), sound.index(b"tokenizer.ggml.bos") : sound.index(b"blk.1.")]
    for trial in range(400):
        data = np.frombuffer(sound, np.uint8).copy()
        data[rng.choice(places)] = rng.choice([0, 1, 255, rng.integers(256)])
        path = tmp_path / f"{trial}.gguf"
        path.write_bytes(data)
        with contextlib.suppress(UserError):
            model = open_model_file(path)
            read_model(model)
            read_vocabulary(model.metadata)
            read += 1
        path.unlink()
    assert 0 < read < 400
