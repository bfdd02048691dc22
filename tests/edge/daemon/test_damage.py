"""What an owner may do to a running daemon's files."""

import json
import shutil
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

from tests.support.command import refusal
from tests.support.mqtt import DaemonProcess, free_port

QUESTION = {"prompt": "hello", "system": "x" * 60, "max_tokens": 6, "temperature": 0}
WEIGHTS = {"cpu": "weights.bin", "openvino": "model.bin"}


def test_overwritten_weights_give_a_clear_error_until_they_are_whole(tmp_path, tiny, bundle_of, target, broker, client):
    folder, port = shutil.copytree(bundle_of(tiny("shared-kv"), target), tmp_path / "bundle"), free_port()
    weights = folder / WEIGHTS[target]
    whole = weights.read_bytes()
    with DaemonProcess(folder, broker.url, tmp_path, http=port, threads=1) as daemon:
        before = client.ask(QUESTION)["text"]
        for index, data in enumerate((whole[::-1], b"")):
            client.occupy(index)
            weights.write_bytes(data)
            assert "changed while in use" in client.first("reply", index)["error"]["message"]
            assert "changed while in use" in client.ask(QUESTION | {"system": "y" * 60})["error"]["message"]
            with pytest.raises(urllib.error.HTTPError, match="503") as health:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/health")
            assert json.load(health.value)["status"] == "damaged"
            weights.write_bytes(whole)
            daemon.await_log("reloaded", index + 1)
            assert client.ask(QUESTION)["text"] == before
        shutil.rmtree(folder)
        assert client.ask(QUESTION)["text"] == before


def test_a_step_outlives_a_truncated_file(tmp_path, bundle):
    script = """if True:
        import pathlib, sys
        from npu.bundle.reader import open_bundle
        from npu.bundle.watch import BundleWatch
        from npu.executor import Batch, ExecutorOptions
        from npu.targets import open_executor
        bundle = open_bundle(pathlib.Path(sys.argv[1]))
        executor = open_executor(bundle, ExecutorOptions())
        with BundleWatch(bundle).checked():
            bundle.file("weights.bin").write_bytes(b"")
            executor.run(Batch([20, 21], [1]))
    """
    folder = shutil.copytree(bundle, tmp_path / "bundle")
    result = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert result.returncode == 1 and "changed while in use" in result.stderr


def test_a_second_daemon_cannot_share_the_state_folder(tmp_path, bundle, broker):
    with DaemonProcess(bundle, broker.url, tmp_path):
        line = refusal("serve", bundle, "--mqtt", broker.url, "--node", "other", "--state-dir", tmp_path / "state")
    assert "another daemon uses the state folder" in line
