"""All that each release stored still opens, and gives what it gave then."""

import json
import shutil
import subprocess

import pytest

from npu import golden
from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.targets import open_executor
from tests.support.bundles import NPU_DEVICES
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto
from tests.support.outside import program, require_rknn_toolkit, shared

# Saved prefixes are keyed by these.
IDENTITIES = {
    "cpu": "2d0dabbd28650363",
    "openvino": "ea2a4bb4f64ad1ec",
    "intel-npu": "12407f73769c8281",
    "rknn": "b87df8ad9d1350a9",
}


@pytest.fixture(params=["30d3cbc"])
def release(request, tmp_path):
    folder = shutil.copytree(shared(f"released/{request.param}"), tmp_path / "release")
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o700)
    return folder


@pytest.mark.parametrize("target", ["cpu", "openvino", "intel-npu", "rknn"])
def test_a_released_bundle_repeats_its_golden_vectors(release, target):
    if target == "rknn":
        require_rknn_toolkit()
    bundle = open_bundle(release / f"{target}.bundle")
    bundle.verify()
    assert bundle.identity.startswith(IDENTITIES[target])
    executor = open_executor(bundle, ExecutorOptions(context=128, device=NPU_DEVICES.get(target)))
    assert golden.replay(bundle, executor, "f16").passed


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
