import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections import namedtuple
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from boards.profile import find_board
from common.errors import UserError
from converters.progress import no_progress
from converters.sources.download import RemoteFile, download
from edge.cli.main import app
from edge.store import fetching
from edge.store.names import stored_name
from edge.store.store import Store
from npu.bundle.reader import open_bundle
from tests.support.command import EDGELLM, output, refusal
from tests.support.drafters import assistant_for, predicting_model
from tests.support.hub import CUT_BYTES
from tests.support.models import TinyModel
from tests.support.mqtt import DaemonProcess, Listener, free_port

QUESTION = ("hello", "--max-tokens", 4, "--temperature", 0)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    return Store()


def opened(store, name):
    return store.bundle_for(str(name), find_board("generic"), no_progress)


def give_to_ollama(folder, name, model):
    (folder / "blobs").mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(model.read_bytes()).hexdigest()
    shutil.copy(model, folder / "blobs" / f"sha256-{digest}")
    (manifest := folder / "manifests/ollama.example" / name).parent.mkdir(parents=True, exist_ok=True)
    layers = [
        {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}
        for kind in ("license", "model")
    ]
    manifest.write_text(json.dumps({"layers": layers}))


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        (" Qwen3.5:4B ", "qwen3.5:4b"),
        ("gemma4", "gemma4:e2b"),
        ("gemma4:latest", "gemma4:e2b"),
        ("hf:Us/Tiny:q8_0", "hf:Us/Tiny:Q8_0"),
        ("hf.co/Us/Tiny:latest", "hf:Us/Tiny"),
        ("https://huggingface.co/Us/Tiny/", "hf:Us/Tiny"),
        ("hf:Us/Tiny:tiny-q8_0.gguf", "hf:Us/Tiny:tiny-q8_0.gguf"),
    ],
)
def test_spellings_of_a_name(typed, name):
    assert stored_name(typed) == name


def test_a_download_resumes_and_two_at_once_do_no_harm(store, hub, repository, sent, tmp_path):
    whole = repository["big-Q8_0.gguf"] = TinyModel().write(tmp_path / "big.gguf").read_bytes() + bytes(2 * CUT_BYTES)
    (tmp_path / "cut").touch()
    assert (
        "cannot fetch"
        in subprocess.run([*EDGELLM, "pull", "hf:us/tiny:q8_0"], env=hub, capture_output=True, text=True).stderr
    )
    assert "unfinished" in output("list")
    (tmp_path / "cut").unlink()
    sent.clear()
    pulls = [subprocess.Popen([*EDGELLM, "pull", "hf:us/tiny:Q8_0"], env=hub) for _ in range(2)]
    assert [pull.wait() for pull in pulls] == [0, 0]
    assert [size for size in sent if size > 1 << 20] == [len(whole) - CUT_BYTES]
    (listing,) = json.loads(output("list", "--json"))
    assert opened(store, "hf:us/tiny:q8_0").manifest.source.sha256 == hashlib.sha256(whole).hexdigest()
    assert listing["size_bytes"] < CUT_BYTES  # the download is gone
    sent.clear()
    assert output("run", "hf.co/us/tiny:q8_0", *QUESTION, env=hub) == output("run", listing["path"], *QUESTION)
    assert not sent and "Removed" in output("rm", listing["name"])
    assert "the store has no" in refusal("rm", listing["name"]) and not store.listings()


NAMED = """
import sys
from edge.store import names
names.SHORT_NAMES["tiny:1"] = "hf:us/tiny:Q8_0"
getattr(names, sys.argv.pop(1))["tiny:1"] = sys.argv.pop(1)
from edge.cli.main import main
main()
"""


@pytest.mark.parametrize(
    ("table", "reference", "kind"),
    [
        ("ASSISTANTS", "hf:us/tiny", "assistant"),
        ("ASSISTANTS", "hf:us/gone", None),
        ("DRAFTING_EDITIONS", "hf:us/tiny:F16", "prediction"),
        ("DRAFTING_EDITIONS", "hf:us/gone", None),
    ],
)
def test_a_short_name_fetches_its_drafter_or_does_without(
    store, hub, repository, tmp_path, tiny, table, reference, kind
):
    repository["model-Q8_0.gguf"] = tiny("shared-kv").read_bytes()
    repository["mtp-gemma.gguf"] = assistant_for("shared-kv").write(tmp_path / "assistant").read_bytes()
    repository["edition-F16.gguf"] = predicting_model().write(tmp_path / "edition").read_bytes()
    command = sys.executable, "-c", NAMED, reference, table, "pull", "tiny:1", "--target", "cpu"
    result = subprocess.run(command, env=hub, capture_output=True, text=True, check=True)
    drafter = opened(store, "tiny:1").manifest.spec.drafter
    assert (drafter and drafter.kind) == kind and ("gets no drafter" in result.stderr) == (kind is None)


def test_convert_takes_a_drafter_from_the_hub(hub, tmp_path, tiny):
    output("convert", tiny("delta"), "--drafter", "hf:us/tiny", "--target", "cpu", "-o", tmp_path / "bundle", env=hub)
    assert open_bundle(tmp_path / "bundle").draft_model().manifest.spec.architecture == "llama"
    assert "Draft model" in output("inspect", tmp_path / "bundle")


def test_disk_and_memory_are_checked_first(store, tmp_path, tiny, monkeypatch):
    monkeypatch.setattr(fetching, "usable_memory", lambda: 10**6)
    with pytest.raises(UserError, match="choose a smaller model"):
        store.bundle_for(str(tiny("llama")), find_board(), no_progress)
    assert not store.listings()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(3 * 10**9))
    with pytest.raises(UserError, match=r"need 4\.20 GB.* has 3\.00 GB"):
        download([RemoteFile("never fetched", 2 * 10**9, "", tmp_path / "a.gguf")], tmp_path, no_progress)


def test_a_damaged_download_is_thrown_away(tmp_path):
    file = RemoteFile("never fetched", 4, hashlib.sha256(b"good").hexdigest(), tmp_path / "a.gguf")
    file.partial.write_bytes(b"evil")
    with pytest.raises(UserError, match="does not match"):
        download([file], tmp_path, no_progress)
    assert not file.received


def test_a_file_is_converted_once_and_again_when_it_changes(store, tmp_path):
    path = TinyModel(layers=1).write(tmp_path / "my model.gguf")
    written = (opened(store, path).folder / "manifest.json").stat().st_mtime_ns
    assert (opened(store, path).folder / "manifest.json").stat().st_mtime_ns == written
    TinyModel(layers=2).write(path)
    assert len(opened(store, path).manifest.spec.layers) == 2 and len(store.listings()) == 1
    store.remove(str(path))
    assert path.exists() and not store.listings()


def flip_a_weight(bundle):
    weights = max(bundle.iterdir(), key=lambda path: path.stat().st_size)
    weights.write_bytes(weights.read_bytes()[:-1] + bytes([weights.read_bytes()[-1] ^ 1]))


DAMAGES = {
    "empty manifest": lambda bundle: (bundle / "manifest.json").write_text(""),
    "no manifest": lambda bundle: (bundle / "manifest.json").unlink(),
    "empty entry": lambda bundle: (bundle.parent / "entry.json").write_text(""),
    "a file in its place": lambda bundle: (shutil.rmtree(bundle), bundle.touch()),
    "a flipped bit": flip_a_weight,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_pull_repairs_a_damaged_entry(store, tiny, monkeypatch, damage):
    monkeypatch.setattr("npu.bundle.reader.ALWAYS_HASHED_BYTES", 0)  # as for a real model's weights
    bundle = opened(store, tiny("llama")).folder
    DAMAGES[damage](bundle)
    assert CliRunner().invoke(app, ["pull", str(tiny("llama")), "--board", "generic"]).exit_code == 0
    open_bundle(bundle).verify()
    assert [listing.target for listing in store.listings()] == ["cpu"]
    assert {path.name for path in bundle.parent.iterdir()} == {"bundle", "entry.json"}


def test_ollamas_models_are_used_by_name(store, tmp_path, tiny):
    give_to_ollama(tmp_path / "ollama", "library/qwen3.5/4b", tiny("llama"))
    give_to_ollama(tmp_path / "ollama", "ada/Mine/latest", tiny("llama"))
    (tmp_path / "ollama/manifests/ollama.example/ada/Mine/broken").write_text("{")
    for name in ("qwen3.5:4b", "ada/mine:latest"):
        assert opened(store, name).manifest.source.sha256 == hashlib.sha256(tiny("llama").read_bytes()).hexdigest()
    assert "ada/mine " in output("list", "--available")
    shutil.rmtree(tmp_path / "ollama")
    assert opened(store, "ada/mine").manifest.target == "cpu"
    with pytest.raises(UserError, match=r"did you mean 'qwen3\.5:4b'"):
        opened(store, "qwen35:4b")


def test_serving_a_gguf_file_through_the_built_in_broker(store, tmp_path, tiny):
    address = f"builtin:{free_port()}"
    with DaemonProcess(tiny("llama"), address, tmp_path) as daemon:
        assert output("ask", *QUESTION, "--mqtt", address) == output("run", tiny("llama"), *QUESTION)
        with Listener(SimpleNamespace(port=int(address.partition(":")[2]))) as client:
            client.send({"id": "retained", "prompt": "hi"}, retain=True)
            assert client.ask({"id": "live", "prompt": "hi", "max_tokens": 1})["id"] == "live"
    assert daemon.process.returncode == 0 and os.environ["XDG_DATA_HOME"] in output("list", "--json")


def test_every_command_has_short_help():

    for command in app.registered_commands:
        assert "Usage" in CliRunner().invoke(app, [command.name or command.callback.__name__, "-h"]).stdout
