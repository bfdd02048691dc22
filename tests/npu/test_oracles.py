"""Against transformers' logits, and against a float evaluation of a real model."""

from itertools import product
from pydoc_data.topics import topics

import pytest

from converters.reading.model_file import open_model_file
from converters.vocabulary import read_vocabulary
from edge.text.tokenizer import Tokenizer
from npu.executor import Batch
from tests.oracles.models import oracle
from tests.support.bundles import CPU_TARGETS, NPU_DEVICES
from tests.support.reference import Reference, all_logits, mean_kl

DENSE = ["gemma4", "gemma4_dense", "gemma3", "gemma2", "llama", "qwen2", "qwen3", "phi3", "granite"]
VARIANTS = ["granite_v4", "smollm3", "mistral3"]
MIXTURES = ["gemma4_moe", "qwen3moe"]
RECURRENT = ["qwen35", "qwen35_equal", "qwen35_fused", "qwen35moe", "qwen35moe_fused", "lfm2", "lfm2moe"]
WINDOW = 32


@pytest.mark.parametrize("name", DENSE)
@pytest.mark.parametrize(
    ("chunk", "context"), [(1, None), (13, None), (WINDOW, None), (100, None), (256 - WINDOW, 256), (16, WINDOW + 16)]
)
def test_f32_is_exact(executor_of, target, name, chunk, context):
    path, tokens, expected = oracle(name)
    executor = executor_of(path, target, kv="f32", chunk=chunk, context=context)
    assert mean_kl(expected[:context], all_logits(executor, tokens[:context])) < 1e-5


@pytest.mark.parametrize("name", DENSE)
def test_the_defaults_are_close(executor_of, target, name):
    path, tokens, expected = oracle(name)
    assert mean_kl(expected, all_logits(executor_of(path, target, chunk=40), tokens)) < 5e-3


@pytest.mark.parametrize(
    ("npu", "name"), [*product(NPU_DEVICES, DENSE), *product(["rknn"], ["gemma4_moe", "qwen35moe_fused"])]
)
def test_the_npu_targets_are_close(executor_of, npu, name):
    path, tokens, expected = oracle(name)
    executor = executor_of(path, npu, context=len(tokens))
    assert mean_kl(expected, all_logits(executor, tokens)) < 5e-3
    executor.memory.reset()
    wanted = [0, 1, 40, 90, 220, 255]  # so that the graphs for prompts run too
    assert mean_kl(expected[wanted], executor.run(Batch(tokens[:256], wanted))) < 5e-3
    assert executor.fault is None  # or the CPU gave these


@pytest.mark.parametrize("name", [*VARIANTS, *MIXTURES, *RECURRENT])
@pytest.mark.parametrize("chunk", [1, 13, WINDOW, 64, 100])
def test_the_kernels_are_exact(executor_of, name, chunk):
    path, tokens, expected = oracle(name)
    assert mean_kl(expected, all_logits(executor_of(path, kv="f32", chunk=chunk), tokens)) < 1e-5


@pytest.mark.parametrize("name", [*DENSE, *VARIANTS, *MIXTURES, *RECURRENT])
def test_the_reference_itself(name):
    path, tokens, expected = oracle(name)
    assert mean_kl(expected, Reference(path).run(tokens)) < 1e-7


def test_longrope_caps_the_default_context(executor_of):
    assert executor_of(oracle("phi3")[0]).memory.context == 1024


@pytest.mark.parametrize("quant", ["F16", "Q8_0", "Q4_0", "Q4_K_M"])
def test_smollm2_with_default_settings(smollm2, executor_of, quant):
    path = smollm2(quant)
    tokens = Tokenizer(read_vocabulary(open_model_file(path).metadata)).encode(topics["types"][:4000])[:512]
    expected = Reference(path).run(tokens)
    for target in CPU_TARGETS:
        assert mean_kl(expected, all_logits(executor_of(path, target), tokens)) < 5e-3, target
