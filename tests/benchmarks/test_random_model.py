from collections import Counter

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from benchmarks.random_model.__main__ import write_model
from benchmarks.random_model.blueprint import RandomMatrix
from benchmarks.random_model.families import MODELS
from benchmarks.random_model.weights import draw, recipe_type
from converters.reading.model_file import open_model_file
from converters.vocabulary import read_vocabulary
from edge.text.tokenizer import Tokenizer
from npu.executor import Batch
from tests.support.text import spelt

SMALL = {"width": 256, "feed_forward": 256, "heads": 2, "tokens": 32000}


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("gemma-4-E2B", {"layers": 4, "period": 2, "shared": 2, "per_layer": 64}),
        ("gemma-4-26B-A4B", {"layers": 2, "period": 2, "experts": 8, "local_kv_heads": 2}),
        ("qwen3.5-2B", {"layers": 4}),
        ("llama-3.2-1B", {"layers": 2, "kv_heads": 1}),
    ],
)
def test_each_family_converts_and_runs(tmp_path, executor_of, name, sizes):
    path, blueprint = tmp_path / "model.gguf", MODELS[name](**SMALL, **sizes)
    write_model(blueprint, "Q4_K_M", path)
    tokenizer, text = Tokenizer(read_vocabulary(open_model_file(path).metadata)), "The value of an object, 21 °C"
    tokens = tokenizer.encode(text)
    assert spelt(tokenizer, tokens) == text and len(tokens) < len(text) / 2
    assert 0.5 < executor_of(path).run(Batch(tokens, [len(tokens) - 1])).std() < 2


@pytest.mark.parametrize(
    "kind", [Quant[name] for name in ("Q4_0", "Q5_0", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "F16")]
)
def test_weights_are_centred_and_keep_the_size_of_activations(kind):
    weights = gguf.dequantize(draw(np.random.default_rng(0), (1024, 1024), kind), kind) * 32
    assert abs(weights.mean()) < 0.02 and weights.std() == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize(
    ("name", "layers", "published"),
    [("qwen3.5-4B", 32, {"Q5_K": 48, "Q8_0": 48}), ("gemma-4-E2B", 35, {"Q5_K": 1, "BF16": 1, "F32": 70})],
)
def test_q4_k_m_has_the_published_files_other_types(name, layers, published):
    matrices = {key: each for key, each in MODELS[name]().tensors.items() if isinstance(each, RandomMatrix)}
    types = Counter(
        recipe_type("Q4_K_M", key, each, layers).name for key, each in matrices.items() if "conv" not in key
    )
    assert {kind: count for kind, count in types.items() if kind not in ("Q4_K", "Q6_K")} == published
