import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import numpy as np
import pytest
import tokenizers

from common.errors import UserError
from converters.reading.model_file import open_model_file
from converters.sources import checkpoint
from converters.sources.checkpoint_families import LlamaConfig
from converters.sources.hub import choose_gguf
from converters.vocabulary import read_vocabulary
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle
from tests.support.command import output, refusal
from tests.support.models import TinyModel
from tests.support.outside import shared

SPLIT = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
FILES = ["m-Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf", "m-Q4_0.gguf", "m-Q4_0_4_4.gguf", "m-BF16.gguf", "m.f16.gguf", *SPLIT]


@pytest.mark.parametrize(
    ("quant", "chosen"),
    [(None, FILES[:1]), ("q4_0", ["m-Q4_0.gguf"]), ("F16", ["m.f16.gguf"]), ("Q4_K_XL", FILES[1:2]), ("Q8_0", SPLIT)],
)
def test_choosing_a_file(quant, chosen):
    assert choose_gguf(FILES, quant) == chosen


def test_an_absent_quantisation_lists_the_others():
    with pytest.raises(UserError, match=r"no Q4_K file.*Q4_K_M"):
        choose_gguf(FILES, "Q4_K")


@pytest.fixture
def hub(tmp_path):
    """A stand-in for the hub on loopback, with one repository of a split model."""
    TinyModel().write(tmp_path / "tiny-Q4_0.gguf", split_max_tensors=12)
    files = {path.name: path.read_bytes() for path in tmp_path.glob("*.gguf")} | {"mmproj-Q4_0.gguf": b"vision"}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.rpartition("/")[2]
            listing = [{"type": "file", "path": path, "size": len(data), "oid": path} for path, data in files.items()]
            is_known = "/us/tiny/" in self.path
            body = files.get(name) or json.dumps(listing if is_known else {"error": "Repository not found"}).encode()
            self.send_response(200 if is_known else 404)
            headers = {
                "X-Repo-Commit": "a" * 40,
                "ETag": hashlib.sha256(body).hexdigest(),
                "Content-Length": len(body),
                "X-Error-Code": "RepoNotFound",
            }
            for header, value in headers.items():
                self.send_header(header, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")}
        server.shutdown()


def test_a_gguf_repository_online_and_then_offline(hub, tmp_path):
    output("convert", "hf:us/tiny", "-o", tmp_path / "first", env=hub)
    output("convert", "hf:us/tiny:q4_0", "-o", tmp_path / "second", env=hub | {"HF_HUB_OFFLINE": "1"})
    assert open_bundle(tmp_path / "first").manifest.source == open_bundle(tmp_path / "second").manifest.source
    assert "no repository us/other" in refusal("convert", "hf:us/other", "-o", tmp_path / "third", env=hub)
    assert "hf:OWNER/REPO" in refusal("convert", "hf:tiny", "-o", tmp_path / "third", env=hub)


def test_an_imported_tokenizer_agrees_with_the_publishers(smollm2):
    ours = Tokenizer(read_vocabulary(open_model_file(smollm2("Q8_0")).metadata))
    path = huggingface_hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    text = "<|im_start|>user\nIt's  21.5 °C in the   Küche 💡\n\n\t1234 times<|im_end|>\n"
    assert ours.encode(text) == tokenizers.Tokenizer.from_file(path).compile().encode(text).ids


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
