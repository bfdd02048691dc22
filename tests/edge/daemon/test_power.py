"""The real daemon, with meters that are stand-ins."""

import json

import pytest

from tests.support.command import refusal, write_tree
from tests.support.meters import FRAMES, PLUG_MESSAGES, REQUESTS, CpuMeter, SerialDevice
from tests.support.mqtt import DaemonProcess, wait_for


def test_a_plug_gives_watts_until_it_is_stale_and_no_joules(tmp_path, bundle, broker, client):
    payload, watts = PLUG_MESSAGES[0]
    with DaemonProcess(bundle, broker.url, tmp_path, meter="mqtt:edgellm/box/plug?stale=2", telemetry_interval=0.1):
        assert client.await_telemetry(bool)["power_w"] is None
        wait_for(lambda: client.send(payload, "plug") or client.events("telemetry")[-1]["power_w"], "watts")
        event = client.await_telemetry(lambda event: event["power_w"])
        assert (event["power_w"], event["scope"], event["source"]) == (watts, "wall", "mqtt:edgellm/box/plug")
        assert client.ask({"prompt": "hi", "max_tokens": 2})["energy"] is None
        assert client.await_telemetry(lambda event: event["power_w"] is None)["scope"] is None


def test_a_serial_meter_is_unplugged_and_comes_back(tmp_path, bundle, broker, client):
    (frame, watts), port = FRAMES["um 25C"], tmp_path / "ttyUSB0"
    with DaemonProcess(bundle, broker.url, tmp_path, meter=f"um:{port}", telemetry_interval=0.1, max_watts=50):
        for _ in range(2):
            assert client.await_telemetry(lambda event: event["power_w"] is None)["governor"] == "meter_lost"
            assert client.ask({"prompt": "hi", "max_tokens": 2})["energy"] is None
            with SerialDevice(port, lambda: frame, REQUESTS["um"]):
                assert client.await_telemetry(lambda event: event["power_w"])["power_w"] == pytest.approx(watts)


def test_an_estimate_never_takes_a_measurements_name(tmp_path, bundle, broker, client):
    write_tree(tmp_path, {"proc/stat": "cpu  100 0 0 0 0 0 0 0"})
    calibration = {"estimate_idle_watts": 2.5, "estimate_core_watts": 1000}
    with DaemonProcess(bundle, broker.url, tmp_path, sysfs_root=tmp_path, telemetry_interval=0.1, **calibration):
        event = client.await_telemetry(lambda event: event["estimated_power_w"])
        assert event["estimated_power_w"] == pytest.approx(2.5, rel=0.1)
        assert (event["power_w"], event["energy_kwh"], event["source"]) == (None, None, None)
        client.occupy("work")
        write_tree(tmp_path, {"proc/stat": "cpu  200 0 0 0 0 0 0 0"})
        client.send("work", "cancel")
        reply = client.first("reply")
        assert reply["energy"] is None and 1000 < reply["estimated_joules"] < 1200


def test_a_budget_below_idle_is_reported_and_answers_finish(tmp_path, bundle, broker, client):
    settings = {"sysfs_root": tmp_path, "telemetry_interval": 0.1, "max_watts": 1}
    with CpuMeter(tmp_path), DaemonProcess(bundle, broker.url, tmp_path, **settings):
        event = client.await_telemetry(lambda event: event["governor"] == "budget_too_low")
        assert event["idle_power_w"] == pytest.approx(CpuMeter.IDLE_WATTS, rel=0.25) and event["threads"] == 1
        reply = client.ask({"prompt": "hi", "max_tokens": 20})
        assert (reply["finish_reason"], reply["energy"]["scope"]) == ("length", "package")
    assert json.loads((tmp_path / "state/energy.json").read_text())["joules"] > 4 * CpuMeter.IDLE_WATTS


@pytest.mark.parametrize(
    ("line", "cause"),
    [("max_watts = 5", "needs a meter"), ("max_celsius = 70", "temperature sensor"), ("meter = 'rpal'", "rapl")],
)
def test_a_limit_that_cannot_be_held_is_refused(tmp_path, bundle, broker, line, cause):
    (config := tmp_path / "edgellm.toml").write_text(f"sysfs_root = '.'\nmqtt = '{broker.url}'\n{line}")
    assert cause in refusal("serve", bundle, "--config", config)
