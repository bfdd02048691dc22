import json
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
import pytest
import tokenizers

from boards.profile import find_board
from common.errors import UserError
from converters.architectures.registry import read_model
from converters.convert import convert
from converters.reading.metadata import Metadata
from converters.reading.model_file import open_model_file
from converters.sources import checkpoint
from converters.sources.checkpoint_families import LlamaConfig
from converters.sources.checkpoint_tokenizer import write_tokenizer
from converters.sources.file_names import choose_gguf
from converters.sources.headers import open_header
from converters.vocabulary import read_vocabulary
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle
from tests.support.command import output, refusal
from tests.support.models import CHATML, TinyModel
from tests.support.outside import missing, shared

SPLIT = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
FILES = ["m-Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf", "m-Q4_0.gguf", "m-Q4_0_4_4.gguf", "m-BF16.gguf", "m.f16.gguf", *SPLIT]


@pytest.mark.parametrize(
    ("quant", "chosen"),
    [(None, FILES[:1]), ("q4_0", ["m-Q4_0.gguf"]), ("F16", ["m.f16.gguf"]), ("Q4_K_XL", FILES[1:2]), ("Q8_0", SPLIT)],
)
def test_choosing_a_file(quant, chosen):
    assert choose_gguf(FILES, quant) == chosen


@pytest.mark.parametrize(
    ("quant", "chosen"),
    [
        *((spelling, "m-Q4_K_M.gguf") for spelling in ("q4km", "Q4-K-M", "q4_km", "Q4K_M", "m-Q4_K_M.gguf")),
        *(("fp16", "m.f16.gguf"), ("bf16", "m-BF16.gguf"), ("UD-Q4_K_XL", "m-UD-Q4_K_XL.gguf"), ("q8", SPLIT[0])),
        *(("iq4xs", "m.i1-IQ4_XS.gguf"), ("Q5_K_M", "m-q5-k-m-imatrix.gguf"), ("Q6_K", "m_q6_k-it.gguf")),
    ],
)
def test_the_usual_spellings(quant, chosen):
    assert choose_gguf([*FILES, "m.i1-IQ4_XS.gguf", "m-q5-k-m-imatrix.gguf", "m_q6_k-it.gguf"], quant)[0] == chosen


@pytest.mark.parametrize(
    "companion",
    [
        "mtp-m-Q8_0",
        "MTP/m-Q8_0",
        "m-MTP-Q8_0",
        "m-Q8_0-mtp",
        "m-assistant-Q8_0",
        "draft-Q8_0",
        "mmproj-Q8_0",
        "imatrix",
    ],
)
def test_a_companion_is_never_the_model(companion):
    files = [f"{companion}.gguf", "the-model-with-a-long-name-Q5_K_M.gguf"]
    assert choose_gguf(files, None) == files[1:]
    with pytest.raises(UserError, match=r"no Q8_0 file.* one of Q5_K_M$"):
        choose_gguf(files, "Q8_0")


def test_a_model_that_includes_its_drafter_is_a_model():
    assert choose_gguf(["m-MTP-Q4_0.gguf", "m-MTP-Q8_0.gguf", "mtp-m-Q4_0.gguf"], None) == ["m-MTP-Q4_0.gguf"]


def test_an_absent_quantisation_lists_the_others():
    with pytest.raises(UserError, match=r"no Q4_K file.*Q4_K_M"):
        choose_gguf(FILES, "Q4_K")


@pytest.mark.parametrize("command", ["plan", "inspect"])
def test_only_the_header_is_fetched(hub, repository, sent, tmp_path, command):
    model = TinyModel()
    model.keys |= {"general.name": "large", "general.description": "x" * 1_500_000}
    path = model.write(tmp_path / "large-Q8_0.gguf")
    repository[path.name] = path.read_bytes() + bytes(20_000_000)
    arguments = ["--json", "--memory", "4"] if command == "plan" else ["--json"]
    assert output(command, "hf:us/tiny:q8_0", *arguments, env=hub) == output(command, path, *arguments)
    assert 1_500_000 < sum(sent) < 2_200_000


def test_a_checkpoints_header_describes_what_its_import_gives(smollm2):
    imported = open_model_file(smollm2("Q8_0"))
    header = open_header("hf:HuggingFaceTB/SmolLM2-135M-Instruct:q8")
    assert read_model(header)[0] == read_model(imported)[0] and header.type_counts() == imported.type_counts()


def test_a_gguf_repository_online_and_then_offline(hub, tmp_path):
    output("convert", "hf:us/tiny", "-o", tmp_path / "first", env=hub)
    output("convert", "hf:us/tiny:q4_0", "-o", tmp_path / "second", env=hub | {"HF_HUB_OFFLINE": "1"})
    assert open_bundle(tmp_path / "first").manifest.source == open_bundle(tmp_path / "second").manifest.source
    assert "2 layers" in output("inspect", "hf:us/tiny", env=hub | {"HF_HUB_OFFLINE": "1"})
    assert "no repository us/other" in refusal("convert", "hf:us/other", "-o", tmp_path / "third", env=hub)
    assert "hf:OWNER/REPO" in refusal("convert", "hf:tiny", "-o", tmp_path / "third", env=hub)


def test_an_imported_tokenizer_agrees_with_the_publishers(smollm2):
    ours = Tokenizer(read_vocabulary(open_model_file(smollm2("Q8_0")).metadata))
    path = huggingface_hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    text = "<|im_start|>user\nIt's  21.5 °C in the   Küche 💡\n\n\t1234 times<|im_end|>\n"
    assert ours.encode(text) == tokenizers.Tokenizer.from_file(path).compile().encode(text).ids


@pytest.mark.parametrize(
    ("repository", "pre"), [("ibm-granite/granite-4.0-350m", "dbrx"), ("HuggingFaceTB/SmolLM3-3B", "smaug-bpe")]
)
@pytest.mark.slow
def test_other_tokenizers_agree_with_their_publishers(tmp_path, repository, pre):
    try:
        path = huggingface_hub.hf_hub_download(repository, "tokenizer.json")
    except Exception as error:
        missing(f"cannot fetch {repository}: {error}")
    writer = gguf.GGUFWriter(tmp_path / "vocabulary.gguf", "llama")
    write_tokenizer(writer, Path(path).parent, 130_000)
    keys = {key: entry.value for key, entry in writer.kv_data[0].items()}
    text = "<tool_call>It's  21.5 °C in the   Küche 💡\n\n\t1234 times, Cửa Việt"
    expected = tokenizers.Tokenizer.from_file(path).compile().encode(text).ids
    for label in ({}, {"tokenizer.ggml.pre": pre}):  # as we import it, and as llama.cpp's converter labels it
        assert Tokenizer(read_vocabulary(Metadata(keys | label))).encode(text) == expected


def test_llama3_rope_scaling_agrees_with_llama_cpps_converter():
    expected = open_model_file(shared("oracles/llama.gguf")).vector("rope_freqs.weight", 32)
    sizes = dict.fromkeys(("intermediate_size", "num_hidden_layers", "max_position_embeddings", "vocab_size"), 1)
    scaling = {"rope_type": "llama3", "factor": float(expected.max()), "original_max_position_embeddings": 128}
    config = LlamaConfig(
        hidden_size=64, num_attention_heads=1, rms_norm_eps=1e-5, rope_theta=5e5, rope_scaling=scaling, **sizes
    )
    np.testing.assert_allclose(config.llama3_divisors(), expected, rtol=1e-5)


def test_other_safetensors_are_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gemma4"}')
    with pytest.raises(UserError, match=r"'gemma4'.*GGUF repository"):
        checkpoint.read_config(tmp_path)


def test_a_template_file_replaces_the_models(tmp_path):
    model, template = TinyModel().write(tmp_path / "model.gguf"), tmp_path / "mine.jinja"
    template.write_text(CHATML + "Ü", "utf-16", newline="\r\n")
    convert(model, tmp_path / "bundle", find_board("generic"), "cpu", template_file=template)
    assert (tmp_path / "bundle/chat_template.jinja").read_bytes().decode() == CHATML + "Ü"
    for other in (json.dumps({"chat_template": CHATML}), "{{ .Prompt }}"):
        template.write_text(other)
        with pytest.raises(UserError, match="not a Jinja chat template"):
            convert(model, tmp_path / "bundle", find_board("generic"), "cpu", template_file=template)
