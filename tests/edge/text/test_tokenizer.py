import jinja2
import numpy as np
import pytest

from converters.reading.metadata import Metadata
from converters.reading.model_file import open_model_file
from converters.vocabulary import read_chat_template, read_vocabulary
from edge.text.tokenizer import Tokenizer
from tests.support.models import TOKENS, TinyModel
from tests.support.outside import from_shared, shared
from tests.support.text import published_metadata, published_tokenizer, tokenizer_like

NAMES = ["gemma-4", "llama-bpe", "llama-spm", "qwen2"]


def vectors(name):
    text = shared(f"vocab/{name}.inp").read_bytes().decode()
    cases = text.removesuffix("\n__ggml_vocab_test__\n").split("\n__ggml_vocab_test__\n")
    return cases, [list(map(int, line.split())) for line in shared(f"vocab/{name}.out").read_text().splitlines()]


def relabelled(name, **keys):
    """A published vocabulary's metadata with other `tokenizer.ggml` keys. None takes one out."""
    values = published_metadata(name)._values | {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return Metadata({key: value for key, value in values.items() if value is not None})


@pytest.mark.parametrize("name", from_shared(NAMES))
def test_llama_cpps_vectors(name):
    cases, expected = vectors(f"ggml-vocab-{name}.gguf")
    assert len(cases) >= 45
    assert [published_tokenizer(name).encode(case) for case in cases] == expected


def test_qwen35_takes_combining_marks_for_letters():
    tokenizer = Tokenizer(read_vocabulary(relabelled("qwen2", pre="qwen35")))
    tokenizer.prepare()
    for cases, expected in map(vectors, ("ggml-vocab-qwen35.gguf", "qwen35-marks")):
        assert [tokenizer.encode(case) for case in cases] == expected


@pytest.mark.parametrize(
    ("pre", "adds_bos", "pieces"),
    [
        ("lfm2", True, ["It", "'s", " iPhone", " ", "123", "45", "!\n", "/b"]),
        ("smaug-bpe", False, ["It", "'s", " iPhone", " ", "123", "45", "!\n", "/b"]),
        ("refact", False, ["It", "'s", " iPhone", " ", *"12345", "!", "\n", "/", "b"]),
        ("tekken", True, ["It", "'s", " i", "Phone", " ", *"12345", "!\n", "/", "b"]),
    ],
)
def test_other_pre_tokenizers_cut_as_llama_cpps(pre, adds_bos, pieces):
    tokenizer = Tokenizer(read_vocabulary(relabelled("llama-bpe", pre=pre)))
    assert [tokenizer.piece(token).decode() for token in tokenizer.encode("It's iPhone 12345!\n/b")] == pieces
    assert tokenizer.vocabulary.add_bos == adds_bos


def test_gemma4_as_ollama_labels_it(caplog):
    scores = [float(index) for index in range(262144)]
    metadata = relabelled("gemma-4", model="llama", pre="gemma4", scores=scores, add_space_prefix=None)
    del metadata._values["tokenizer.chat_template"]
    vocabulary = read_vocabulary(metadata)
    assert vocabulary == read_vocabulary(published_metadata("gemma-4"))
    assert Tokenizer(vocabulary).encode("Turn on the kitchen light") == [22354, 580, 506, 8351, 2214]
    messages = [{"role": role, "content": "Hi."} for role in ("system", "user", "assistant", "user")]
    prompt = jinja2.Template(read_chat_template(metadata)).render(
        messages=messages, bos_token="<bos>", add_generation_prompt=True
    )
    turns = "".join(f"<|turn>{role}\nHi.<turn|>\n" for role in ("system", "user", "model", "user"))
    assert prompt == f"<bos>{turns}<|turn>model\n" and "--template" in caplog.text


@pytest.mark.parametrize("name", NAMES)
def test_shielded_text_comes_back_whole_and_without_markup(name):
    tokenizer, rng = tokenizer_like(name), np.random.default_rng(0)
    markup = [tokenizer.vocabulary.tokens[index] for index in tokenizer.vocabulary.control_ids[:24]]
    atoms = [*markup, "<", "|>", " ", "\n", "\r\n", "21 °C", "💡", "Küche", "<0x41>", "\x01"]
    for _ in range(100):
        text = "".join(rng.choice(atoms, 8))
        ids = tokenizer.encode(tokenizer.shield(text, "\U000f0001"), "\U000f0001")
        assert not tokenizer.control_ids & set(ids)
        assert b"".join(map(tokenizer.piece, ids)).decode() == " " * tokenizer.vocabulary.space_prefix + text


@pytest.mark.parametrize("name", from_shared(NAMES))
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
