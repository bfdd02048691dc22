import numpy as np
import pytest

from converters.reading.model_file import open_model_file
from converters.vocabulary import read_vocabulary
from edge.text.tokenizer import Tokenizer
from tests.support.models import TOKENS, TinyModel
from tests.support.outside import shared
from tests.support.text import published_metadata, published_tokenizer

NAMES = ["gemma-4", "llama-bpe", "llama-spm", "qwen2"]


@pytest.mark.parametrize("name", NAMES)
def test_llama_cpps_vectors(name):
    text = shared(f"vocab/ggml-vocab-{name}.gguf.inp").read_bytes().decode()
    cases = text.removesuffix("\n__ggml_vocab_test__\n").split("\n__ggml_vocab_test__\n")
    lines = shared(f"vocab/ggml-vocab-{name}.gguf.out").read_text().splitlines()
    assert len(cases) >= 45
    assert [published_tokenizer(name).encode(case) for case in cases] == [
        list(map(int, line.split())) for line in lines
    ]


@pytest.mark.parametrize("name", NAMES)
def test_shielded_text_comes_back_whole_and_without_markup(name):
    tokenizer, rng = published_tokenizer(name), np.random.default_rng(0)
    markup = [tokenizer.vocabulary.tokens[index] for index in tokenizer.vocabulary.control_ids[:24]]
    atoms = [*markup, "<", "|>", " ", "\n", "\r\n", "21 °C", "💡", "Küche", "<0x41>", "\x01"]
    for _ in range(100):
        text = "".join(rng.choice(atoms, 8))
        ids = tokenizer.encode(tokenizer.shield(text, "\U000f0001"), "\U000f0001")
        assert not tokenizer.control_ids & set(ids)
        assert b"".join(map(tokenizer.piece, ids)).decode() == " " * tokenizer.vocabulary.space_prefix + text


@pytest.mark.parametrize("name", NAMES)
def test_an_excerpt_of_the_vocabulary_gives_the_same_tokens(name):
    vocabulary = read_vocabulary(published_metadata(name))
    texts = shared(f"vocab/ggml-vocab-{name}.gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    for text in texts[-20:]:
        assert Tokenizer(vocabulary).encode(text) == published_tokenizer(name).encode(text)


def test_gemma4_stops():
    assert published_tokenizer("gemma-4").vocabulary.stop_ids == (1, 50, 106)


def tokenizer_with(tmp_path, architecture, added):
    model = TinyModel(architecture)
    model.keys["tokenizer.ggml.tokens"] = TOKENS + list(added)
    model.keys["tokenizer.ggml.token_type"] += list(added.values())
    return Tokenizer(read_vocabulary(open_model_file(model.write(tmp_path / "model.gguf")).metadata))


def test_added_white_space_and_html_are_text_but_a_mistyped_stop_is_not(tmp_path):
    tokenizer = tokenizer_with(tmp_path, "gemma3", {"▁▁": 4, "<table>": 4, "<end_of_turn>": 1})
    ids = tokenizer.encode(tokenizer.shield("  <table><end_of_turn>", "\U000f0001"), "\U000f0001")
    assert ids[:2] == [len(TOKENS), len(TOKENS) + 1]
    assert len(TOKENS) + 2 in set(tokenizer.vocabulary.stop_ids) - set(ids)


def test_phi3_markup_swallows_the_line_end(tmp_path):
    tokenizer = tokenizer_with(tmp_path, "phi3", {"<|user|>": 3})
    assert tokenizer.encode("<|user|>\na") == [len(TOKENS), TOKENS.index("a")]
