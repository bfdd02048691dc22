"""The real Home Assistant and Mosquitto, with the real daemon, SmolLM2 and SmolVLM."""

import json
import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests.support.builds import ARM_ROOT, ROOT
from tests.support.command import write_tree
from tests.support.mqtt import DaemonProcess, Mosquitto, free_port, serving
from tests.support.outside import missing, shared

ENVIRONMENT = ARM_ROOT.with_name("home-assistant")
SENSORS = {
    "sys/class/hwmon/hwmon0/name": "ina226",
    "sys/class/hwmon/hwmon0/power1_input": 4_200_000,
    "sys/class/thermal/thermal_zone0/type": "soc-thermal",
    "sys/class/thermal/thermal_zone0/temp": 51_500,
    "state/energy.json": '{"format_version": 1, "joules": 13320000}',
}


@pytest.fixture(scope="module")
def ports(tmp_path_factory, smollm2, bundle_of):
    folder, http = write_tree(tmp_path_factory.mktemp("house"), SENSORS), free_port()
    settings = {
        "http": http,
        "sysfs_root": folder,
        "telemetry_interval": 1,
        "max_tokens": 120,
        "home_confirm": "always",
    }
    with Mosquitto(folder) as broker, DaemonProcess(bundle_of(smollm2("Q8_0")), broker.url, folder, **settings):
        yield broker.port, http


@pytest.fixture(scope="module")
def seen(tmp_path_factory, ports, smolvlm):
    if not (ENVIRONMENT / "ready").exists():
        missing("Home Assistant is not installed; run .ci/home-assistant")
    paths = [tmp_path_factory.mktemp("config"), ROOT / "examples/home-assistant", shared("vision/real/rocket.jpg")]
    with serving(smolvlm, tmp_path_factory.mktemp("seeing"), temperature=0) as seeing_port:
        arguments = [Path(__file__).with_name("scenario.py"), *paths, *ports, seeing_port, free_port()]
        command = [ENVIRONMENT / "bin/python", "-I", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=290)
    assert result.returncode == 0, result.stderr[-4000:]
    return json.loads(result.stdout.splitlines()[-1])


def test_the_entities_appear_with_values_and_no_warning(seen):
    states = {name.replace("edgellm_box_", ""): state for name, state in seen["states"].items()}
    assert [float(states[f"sensor.{name}"]) for name in ("power", "energy", "temperature")] == [4.2, 3.7, 51.5]
    assert float(states["sensor.speed"]) > 0 and len(states) == 14
    assert [each for each in seen["warnings"] if "libturbojpeg" not in each] == []  # its camera only wishes for that


def test_the_prompt_box_the_notify_target_and_the_button(seen):
    assert seen["typed"]["event_type"] == seen["long"]["event_type"] == "done"
    assert seen["long"]["text"] and seen["cancelled"]["finish_reason"] == "cancelled"


def test_the_mode_is_chosen(seen):
    assert seen["states"]["select.edgellm_box_mode"] == "eco"


def test_the_blueprint_acts_on_its_answer(seen):
    assert seen["acted_on"].strip() == seen["last_reply"].strip() != ""


@pytest.mark.parametrize("integration", ["ollama", "llama_cpp"])
def test_an_integration_converses(seen, integration):
    assert seen[integration]["type"] != "error" and seen[integration]["speech"]


def test_an_ai_task_returns_its_structure(seen):
    assert seen["task"]["room"] in ("kitchen", "hall") and isinstance(seen["task"]["urgent"], bool)


def test_the_doorbell_blueprint_has_an_ai_task_describe_the_cameras_snapshot(seen):
    (message,) = seen["doorbell"]
    assert "rocket" in message.lower()


def test_a_tool_call_switches_the_right_light_and_nothing_else(seen):
    assert (seen["commands"], seen["light"]) == ([["house/kitchen_light", "ON"]], "on")
    assert seen["switching"]["type"] != "error" and seen["absent"]["type"] != "error" and seen["absent"]["speech"]


def test_a_plain_question_and_a_delay(seen):
    assert (seen["switching"]["speech"], seen["asking"]["speech"]) == ("Turned on the light.", "Kitchen Light")
    assert seen["later"]["speech"] == "Command will be executed in 1 second."


def test_the_lock_opens_after_a_yes_and_not_after_a_no(seen):
    assert seen["no"] == ["Unlock Front Door?", True, "locked", "All right, I'm changing nothing.", "locked"]
    assert seen["yes"] == ["Unlock Front Door?", True, "locked", "Unlocking.", "unlocked"]


def test_every_recorded_request_is_answered(ports):
    paths = sorted(shared("home-assistant").glob("*.json"))
    assert len(paths) >= 8
    for path in paths:
        fields = json.loads(path.read_text())
        is_ollama = "options" in fields
        fields |= {"options": fields["options"] | {"seed": 1}} if is_ollama else {"seed": 1, "max_tokens": 120}
        url = f"http://127.0.0.1:{ports[1]}{'/api/chat' if is_ollama else '/v1/chat/completions'}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(url, json.dumps(fields).encode()) as reply:
            last = reply.read().decode().strip().splitlines()[-1]
        assert json.loads(last)["done"] if is_ollama else last == "data: [DONE]", path.name
