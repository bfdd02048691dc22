"""All that each release stored still opens, and gives what it gave then."""

import json
import os
import shutil
import subprocess

import pytest

from npu import golden
from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.rknn.graphs import INDEX_FILE
from npu.targets import open_executor
from tests.support.bundles import NPU_DEVICES
from tests.support.command import output
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto
from tests.support.outside import program, require_rknn_toolkit, shared
from tests.support.rknnrt import build_stand_in

# Saved prefixes are keyed by these.
IDENTITIES = {
    "30d3cbc": {
        "cpu": "2d0dabbd28650363",
        "openvino": "ea2a4bb4f64ad1ec",
        "intel-npu": "12407f73769c8281",
        "rknn": "b87df8ad9d1350a9",
    },
    "59f6fff": {
        "cpu": "9ae7008d45c47c89",
        "openvino": "be8db117530c9885",
        "intel-npu": "7b6e3465d5b0ca18",
        "rknn": "9103ac086e37e0a4",
    },
}


@pytest.fixture(params=IDENTITIES)
def release(request, tmp_path):
    folder = shutil.copytree(shared(f"released/{request.param}"), tmp_path / request.param)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o700)
    return folder


@pytest.mark.parametrize("target", ["cpu", "openvino", "intel-npu", "rknn"])
def test_a_released_bundle_repeats_its_golden_vectors(release, target):
    bundle = open_bundle(release / f"{target}.bundle")
    bundle.verify()
    assert bundle.identity.startswith(IDENTITIES[release.name][target])
    options = {"device": NPU_DEVICES.get(target)}
    if target == "rknn" and INDEX_FILE in bundle.manifest.files:
        require_rknn_toolkit()
    elif target == "rknn":  # it was converted without graphs
        options = {"device": "matmul", "rknn_library": build_stand_in(release), "mode": "eco"}
    executor = open_executor(bundle, ExecutorOptions(context=128, **options))
    assert golden.replay(bundle, executor, "f16").passed and executor.fault is None


def test_every_release_is_opened():
    assert {path.name for path in shared("released").iterdir() if path.is_dir()} == IDENTITIES.keys()


@pytest.mark.parametrize("release", [*IDENTITIES][1:], indirect=True)
def test_a_released_store_lists_its_model_and_runs_it(release):
    """The first release had no store."""
    variables = os.environ | {"XDG_DATA_HOME": str(release / "data")}
    (entry,) = json.loads(output("list", "--json", env=variables))
    answer = json.loads(output("run", entry["name"], "Hi", "--max-tokens", 2, "--json", env=variables))
    assert entry["name"] == "/models/qwen35_fused.gguf" and answer["usage"]["completion_tokens"] == 2


def test_released_settings_and_state_give_the_released_answers(release, tmp_path):
    expected = json.loads((release / "expected.json").read_text())
    with Mosquitto(tmp_path) as broker, Listener(broker, node="n") as client:
        with DaemonProcess(release / "cpu.bundle", broker.url, release, "n", config=release / "edgellm.toml") as daemon:
            for then in expected["replies"]:
                reply = client.ask(then["request"])
                assert (reply["text"], reply["usage"]["prompt_tokens"]) == (then["text"], then["prompt_tokens"])
                assert reply["usage"]["cached_tokens"] >= then["cached_tokens"]
            plug = ["-L", f"{broker.url}/tele/plug/SENSOR", "-m", '{"ENERGY": {"Power": 5}}']
            subprocess.run([program("mosquitto_pub"), *plug], check=True)
            telemetry = client.await_telemetry(lambda telemetry: telemetry["energy_kwh"] is not None)
        assert telemetry["mode"] == expected["mode"] and "dropped" not in daemon.log
        assert expected["energy_kwh"] <= telemetry["energy_kwh"] < expected["energy_kwh"] + 1e-3
