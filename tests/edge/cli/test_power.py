import json
import os
import tomllib

import pytest

from edge.api.telemetry import Telemetry
from edge.engine.sweep import CoreTrial, best, core_watts
from edge.settings import Settings
from tests.support.command import output, refusal, write_tree
from tests.support.meters import FRAMES, REQUESTS, CpuMeter, SerialDevice


@pytest.fixture(autouse=True)
def _made_up_board(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGELLM_SYSFS_ROOT", str(tmp_path))


def test_a_reading_has_the_telemetry_messages_names(tmp_path):
    write_tree(tmp_path / "sys/class/thermal/thermal_zone0", {"type": "soc-thermal", "temp": 48_000})
    frame, watts = FRAMES["pzem004t"]
    with SerialDevice(tmp_path / "tty", lambda: frame, REQUESTS["pzem004t"]):
        reading = json.loads(output("power", "--meter", f"pzem004t:{tmp_path}/tty", "--once", "--json"))
    assert reading.keys() <= Telemetry.model_fields.keys()
    assert (reading["power_w"], reading["scope"], reading["temperature_c"]) == (watts, "wall", 48)


def test_without_a_meter_power_is_unknown(tmp_path):
    assert output("power", "--once") == "power_w=unknown\n"
    with SerialDevice(tmp_path / "tty", lambda: b""):
        assert "no reading" in refusal("power", "--meter", f"lines:{tmp_path}/tty", "--once", "--timeout", 0)


def test_a_sweep_prints_settings(bundle):
    text = output("bench", bundle, "--sweep", "--seconds", 0.1)
    settings = Settings(**tomllib.loads(text))
    assert "most tokens a second" in text and settings.threads == len(settings.cores)
    assert set(settings.cores) <= os.sched_getaffinity(0)


def test_a_sweep_with_a_meter_chooses_by_joules(tmp_path, bundle):
    with CpuMeter(tmp_path):
        report = json.loads(output("bench", bundle, "--sweep", "--seconds", 0.5, "--json"))
    assert report["settings"]["cores"] == min(report["trials"], key=lambda trial: trial["joules_per_token"])["cores"]


def test_the_cheapest_cores_need_not_be_the_fastest():
    tried = [CoreTrial((4,), 5, 4.0, 0.8), CoreTrial((4, 5), 9, 5.4, 0.6), CoreTrial((4, 5, 6, 7), 12, 8.4, 0.7)]
    assert best(tried) == tried[1] and core_watts(tried, tried[1], 2.6) == 1.4
    assert best([*tried[:2], CoreTrial((0,), 10, None, None)]).cores == (0,)
