import subprocess

from boards import clocks
from tests.support.builds import ROOT
from tests.support.command import write_tree

GOVERNORS = {
    "sys/devices/system/cpu/cpufreq/policy0/scaling_governor": "performance",
    "sys/devices/system/cpu/cpufreq/policy4/scaling_governor": "ondemand",
    "sys/class/devfreq/fdab0000.npu/governor": "rknpu_ondemand",
    "sys/class/devfreq/dmc/governor": "dmc_ondemand",
    "sys/class/devfreq/fb000000.gpu/governor": "simple_ondemand",
}


def test_the_governors_are_reported_pinned_and_restored(tmp_path):
    def run(action):
        subprocess.run([ROOT / "systemd/clocks", action, tmp_path], check=True)
        return {name: (tmp_path / name).read_text().strip() for name in GOVERNORS}

    def found():
        return {each.name: each.value for each in clocks.findings(tmp_path) if not each.remedy}

    rates = {"sys/class/devfreq/dmc/cur_freq": 528_000_000, "sys/class/devfreq/dmc/max_freq": 2_112_000_000}
    write_tree(tmp_path, GOVERNORS | rates | {"run/other": ""})
    assert found()["Clock dmc"] == "528 of 2112 MHz, governor dmc_ondemand" and "edgellm-clocks" in found()["Clocks"]
    run("pin")
    assert list(run("pin").values()) == ["performance"] * 4 + ["simple_ondemand"] and "Clocks" not in found()
    assert run("restore") == run("restore") == GOVERNORS
