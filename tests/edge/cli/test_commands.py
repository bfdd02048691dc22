import json
import os

import huggingface_hub
import numpy as np
import pytest

from tests.support.command import edgellm, output, refusal
from tests.support.models import TOKENS, TinyModel
from tests.support.reference import Reference, mean_kl


def test_convert_then_logits(tmp_path, tiny):
    tokens = np.arange(40, 90, dtype=np.int32)
    np.save(tmp_path / "in.npy", tokens)
    result = edgellm("convert", tiny("shared-kv"), "-o", tmp_path / "my bundle", "--context", 64)
    assert "Converting" in result.stderr and "context 64" in result.stdout
    arguments = ["logits", tmp_path / "my bundle", "--tokens", tmp_path / "in.npy", "-o", tmp_path / "out.npy"]
    output(*arguments, "--chunk", 13, "--kv", "f32", "--threads", 1)
    logits = np.load(tmp_path / "out.npy")
    assert logits.dtype == np.float32 and mean_kl(Reference(tiny("shared-kv")).run(tokens), logits) < 1e-7
    assert "50 tokens exceed the context of 32" in refusal(*arguments, "--context", 32)
    for bad, cause in [([-1], "ids from -1"), ([0.5], "float64"), ([[1], [2]], "one row"), ([None], "not a .npy")]:
        np.save(tmp_path / "in.npy", np.array(bad))
        assert cause in refusal(*arguments)


def test_inspect(tiny, bundle):
    for model in (tiny("shared-kv"), bundle):
        assert all(text in output("inspect", model) for text in ("gemma4", "window 12", "global", "shares 3", "F16"))
    assert json.loads(output("inspect", bundle, "--json"))["spec"]["layers"][4]["attention"]["kv_layer"] == 2
    assert "64 + 2 of 5 x 20 gelu" in output("inspect", tiny("experts"))
    assert "delta rule" in output("inspect", tiny("delta")) and "convolution 3" in output("inspect", tiny("conv"))


def test_tokenize_keeps_line_endings(tiny, bundle):
    expected = [TOKENS.index(token) for token in ("a", "▁the", "<0x0D>", "<0x0A>")]
    for model in (tiny("shared-kv"), bundle):
        assert json.loads(output("tokenize", model, stdin=b"a the\r\n")) == expected
    assert "not UTF-8" in refusal("tokenize", bundle, stdin=b"\xff")


def test_run_and_chat(bundle):
    options = ["--max-tokens", 12, "--seed", 3, "--context", 100]
    answer = json.loads(output("run", bundle, "hello", "--json", *options))
    assert output("run", bundle, "-", *options, stdin=b"hello") == answer["text"] + "\n"
    chat = edgellm("chat", bundle, *options, stdin=b"hello\n\n" + b"x" * 200 + b"\nagain\nand again\n")
    assert chat.stdout.splitlines()[0] == answer["text"] and len(chat.stdout.splitlines()) == 3
    assert "exceeds the context" in chat.stderr and "oldest turns" in chat.stderr


def test_bench(bundle):
    shallow, deep = (
        json.loads(output("bench", bundle, "--prompt", 64, "--generate", 4, "--depth", depth, "--json"))
        for depth in (320, 960)
    )
    assert deep["kv_bytes"] - shallow["kv_bytes"] == 640 * 2 * 32 * 2 * 2
    assert min(deep[key] for key in ("prompt_tokens_per_s", "decode_tokens_per_s", "peak_rss_bytes")) > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["convert", "absent.gguf", "-o", "out"], "absent.gguf is not a file"),
        (["convert", "absent.gguf", "-o", "out", "--target", "tpu"], "unknown target 'tpu'"),
        (["convert", "absent.gguf"], "--output"),
        (["run", "absent", "hi"], "edgellm convert"),
        (["run", "BUNDLE", "hi", "--kv", "f8"], "kv"),
        (["run", "BUNDLE", "hi", "--threads", "many"], "--threads"),
        (["run", "BUNDLE", "hi", "--top-p", "2"], "top_p"),
        (["bench", "BUNDLE", "--depth", "9999"], "raise --context"),
        (["serve"], "no model to serve"),
        (["serve", "--config", "absent.toml"], "absent.toml: No such file"),
        (["sevre"], "serve"),
    ],
)
def test_mistakes_get_one_line(tmp_path, bundle, arguments, cause):
    assert cause in refusal(*(bundle if argument == "BUNDLE" else argument for argument in arguments), cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_broken_template_is_found_at_conversion(tmp_path):
    model = TinyModel()
    model.keys["tokenizer.chat_template"] = "{% for %}"
    assert "template is broken" in refusal("convert", model.write(tmp_path / "model.gguf"), "-o", tmp_path / "out")


def test_the_demo_answers_with_a_real_model(tmp_path, smollm2):
    smollm2("Q8_0")  # skips without the hub
    environment = os.environ | {"XDG_DATA_HOME": str(tmp_path), "HF_HOME": huggingface_hub.constants.HF_HOME}
    printed = output("demo", "What is the capital of France?", env=environment)
    assert "Paris" in printed and "tok/s" in printed
    assert json.loads(printed.partition("/telemetry: ")[2])["decode_tokens_per_s"] > 0
