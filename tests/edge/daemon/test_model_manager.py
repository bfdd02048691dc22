"""Reloads, and changes of mode."""

import json
import os
import shutil
import signal

import pytest

from common.errors import UserError
from edge.api.request import Request
from edge.daemon.model_manager import ModelConfig, ModelManager, PendingChanges
from edge.daemon.systemd import Notifier
from edge.settings import load_settings
from power.control.governor import Governor
from power.readings import Sensors
from tests.support.command import output
from tests.support.mqtt import DaemonProcess

QUESTION = {"prompt": "hello", "max_tokens": 6, "temperature": 0}


def reload(daemon, outcome):
    count = daemon.log.count(outcome)
    daemon.process.send_signal(signal.SIGHUP)
    daemon.await_log(outcome, count + 1)


def telemetry_with(client, **fields):
    return client.await_telemetry(lambda event: fields.items() <= event.items())


def test_only_a_sound_bundle_takes_over(tmp_path, bundle, overflowing, tiny, bundle_of, broker, client):
    other, link = bundle_of(tiny("llama")), tmp_path / "model.bundle"
    damaged = shutil.copytree(other, tmp_path / "damaged")
    (damaged / "weights.bin").write_bytes((damaged / "weights.bin").read_bytes()[::-1])
    link.symlink_to(bundle)

    def point_at(folder):
        link.unlink()
        link.symlink_to(folder)

    with DaemonProcess(link, broker.url, tmp_path) as daemon:
        before = client.ask(QUESTION)["text"]
        for folder in (damaged, overflowing, tmp_path / "absent"):
            point_at(folder)
            reload(daemon, "nothing was changed")
            assert client.ask(QUESTION)["text"] == before
        point_at(other)
        reload(daemon, "reloaded")
        expected = json.loads(output("run", other, "hello", "--max-tokens", 6, "--temperature", 0, "--json"))["text"]
        assert client.ask(QUESTION)["text"] == expected != before
        assert [message.payload for message in client.on("status")] == [b"online"]


def test_a_start_falls_back_on_the_bundle_before(tmp_path, bundle, overflowing, broker, client):
    with DaemonProcess(overflowing, broker.url, tmp_path, fallback_bundle=bundle) as daemon:
        assert client.ask(QUESTION)["finish_reason"] == "length" and "not finite" in daemon.log


def test_settings_are_read_again(tmp_path, bundle, broker, client):
    (config := tmp_path / "edgellm.toml").write_text("max_tokens = 2")
    with DaemonProcess(bundle, broker.url, tmp_path, config=config) as daemon:
        config.write_text("max_tokns = 3")
        reload(daemon, "did you mean")
        assert client.ask("hi")["usage"]["completion_tokens"] == 2
        config.write_text("max_tokens = 3\nqueue_size = 2")
        reload(daemon, "only with a restart: queue_size")
        assert client.ask("hi")["usage"]["completion_tokens"] == 3


def test_with_room_for_one_model_the_old_one_is_restored(tmp_path, bundle, overflowing, monkeypatch, cores_restored):
    monkeypatch.setattr(ModelConfig, "fits_beside", lambda *_: False)
    settings = load_settings(bundle=shutil.copytree(bundle, tmp_path / "old"), state_dir=tmp_path)
    sensors, governor = Sensors(tmp_path, None, None), Governor(None, lambda: None)
    models = ModelManager(settings, lambda: settings, PendingChanges(), sensors, governor, Notifier(), lambda: None)
    broken, request = ModelConfig.of(load_settings(bundle=overflowing, state_dir=tmp_path)), Request(**QUESTION)
    before = models.runner.answer(request).text
    with pytest.raises(UserError, match="not finite"):
        models.change_to(broken)
    assert models.runner.answer(request).text == before

    shutil.rmtree(tmp_path / "old")
    with pytest.raises(UserError, match="could not be restored"):
        models.change_to(broken)
    assert models.runner.answer(request).text == before


@pytest.fixture
def cores_restored():
    cores = os.sched_getaffinity(0)
    yield
    os.sched_setaffinity(0, cores)


def test_the_mode_is_set_over_mqtt_and_outlasts_a_restart(tmp_path, bundle, broker, client):
    settings = {"telemetry_interval": 0.1, "estimate_idle_watts": 2, "estimate_core_watts": 1, "eco_watts": 50}
    with DaemonProcess(bundle, broker.url, tmp_path, **settings):
        assert telemetry_with(client, mode="fast")["max_watts"] is None
        fast = client.ask(QUESTION)["text"]
        assert "eco or fast" in client.ask("turbo", topic="mode/set")["error"]["message"]
        client.send(" Eco\n", "mode/set")
        eco = telemetry_with(client, mode="eco", max_watts=50)
        assert eco["threads"] <= (len(os.sched_getaffinity(0)) + 1) // 2
        assert client.ask(QUESTION)["text"] == fast and client.on("mode")[-1].payload == b"eco"
    with DaemonProcess(bundle, broker.url, tmp_path, **settings):
        telemetry_with(client, mode="eco")
    with DaemonProcess(bundle, broker.url, tmp_path, mode="fast", **settings):
        telemetry_with(client, mode="fast")
