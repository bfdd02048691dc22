import struct

import pytest

from common.errors import UserError
from power.meters.estimate import LoadEstimate
from power.meters.meter import MeterContext
from power.meters.selection import open_meter
from tests.support.command import write_tree
from tests.support.meters import Clock

RAPL, HWMON, SUPPLY = "sys/class/powercap/intel-rapl", "sys/class/hwmon/hwmon", "sys/class/power_supply"
ZONES = {":0": "package-0", ":0:0": "core", ":0:1": "dram", ":1": "psys", "-mmio:0": "package-0"}
RAPL_FILES = {
    f"{RAPL}{zone}/{file}": value
    for zone, name in ZONES.items()
    for file, value in {"name": name, "energy_uj": 90_000_000, "max_energy_range_uj": 262_143_999_938}.items()
}
PACKAGE = f"{RAPL}:0/energy_uj"


class Bench:
    def __init__(self, root, files, name="auto"):
        self.root, self.clock = write_tree(root, files), Clock()
        self.meter = open_meter(name, MeterContext(root, clock=self.clock))
        self.first = self.meter and self.meter.read()

    def after(self, seconds, files):
        self.clock.now += seconds
        write_tree(self.root, files)
        return self.meter.read()


def test_rapl_counts_the_package_once_and_through_a_wrap(tmp_path):
    bench = Bench(tmp_path, RAPL_FILES | {f"{RAPL}:0/max_energy_range_uj": 100_000_000})
    bench.after(1, {f"{RAPL}{zone}/energy_uj": 97_000_000 for zone in ZONES})
    assert (bench.after(1, {PACKAGE: 4_000_000}).joules, bench.meter.scope) == (14, "package")


def test_a_reset_is_no_wrap_and_a_gap_loses_nothing(tmp_path):
    bench = Bench(tmp_path, RAPL_FILES)
    assert bench.after(1, {PACKAGE: 1_000_000}) is None
    assert bench.after(1, {PACKAGE: ""}) is None
    assert bench.after(1, {PACKAGE: 9_000_000}).joules == 8


def test_the_platform_zone(tmp_path):
    bench = Bench(tmp_path, RAPL_FILES, "rapl:psys")
    reading = bench.after(1, {PACKAGE: 91_000_000, f"{RAPL}:1/energy_uj": 95_000_000})
    assert (reading.joules, bench.meter.source, bench.meter.scope) == (5, "rapl:psys", "board")


@pytest.mark.parametrize(("guid", "offset"), [("0x3086000", 0x670), ("0x3072005", 0x5D0), ("0x1306a0b3", 0x628)])
def test_intels_npu_through_a_wrap(tmp_path, guid, offset):
    folder = tmp_path / "sys/class/intel_pmt"
    write_tree(folder, {"telem0/guid": "0x1234", "telem0/telem": "", "telem1/guid": guid})

    def count(value):
        (folder / "telem1/telem").write_bytes(b"\x55" * offset + struct.pack("<I", value) + b"\x55" * 20)

    count(2**32 - 16384)
    bench = Bench(tmp_path, {})
    count(2 * 16384)
    assert (bench.after(1, {}).joules, bench.meter.scope) == (3, "npu")


INA3221 = {"name": "ina3221", "in1_input": 12_000, "curr1_input": 500, "in2_input": 5000, "curr2_input": -300}
BATTERY = {"type": "Battery", "status": "Discharging", "voltage_now": 4_000_000, "current_now": -1_500_000}
INPUT = {"type": "USB", "online": 1, "voltage_now": 5_000_000, "current_now": 700_000}


@pytest.mark.parametrize(
    ("name", "folder", "files", "watts"),
    [
        ("auto", f"{HWMON}3", {"name": "ina219", "power1_input": 4_200_000}, 4.2),
        ("hwmon:INA226", f"{HWMON}3", {"name": "ina226", "power1_input": 4_200_000}, 4.2),
        ("auto", f"{HWMON}0", INA3221, 6),
        ("hwmon:ina3221?channel=2", f"{HWMON}0", INA3221, 1.5),
        ("auto", f"{SUPPLY}/BAT0", BATTERY, 6),
        ("power_supply:BAT0", f"{SUPPLY}/BAT0", BATTERY | {"power_now": 5_500_000}, 5.5),
        ("auto", f"{SUPPLY}/axp20x-usb", INPUT, 3.5),
    ],
)
def test_gauges(tmp_path, name, folder, files, watts):
    bench = Bench(tmp_path, RAPL_FILES | {f"{folder}/{file}": value for file, value in files.items()}, name)
    assert (bench.first.watts, bench.after(2, {}).joules, bench.meter.scope) == (watts, 2 * watts, "board")


def test_a_charging_battery_gives_way(tmp_path):
    files = {f"{SUPPLY}/BAT0/{file}": value for file, value in (BATTERY | {"status": "Charging"}).items()}
    assert Bench(tmp_path, files).first is None
    assert Bench(tmp_path, RAPL_FILES).meter.source == "rapl"


def test_contracts_and_peripherals_are_no_meters(tmp_path):
    files = {f"{HWMON}0/name": "tcpm_source_psy_4_0022", f"{HWMON}0/power1_input": 60_000_000}
    files |= {f"{SUPPLY}/tcpm-source-psy-4-0022/{file}": value for file, value in INPUT.items()}
    files |= {f"{SUPPLY}/mouse/{file}": value for file, value in (BATTERY | {"scope": "Device"}).items()}
    assert Bench(tmp_path, files).meter is None


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("pzem004:/dev/x", "did you mean 'pzem004t'"),
        ("hwmon", "found none"),
        ("rapl?scop=wall", "did you mean 'scope'"),
        ("rapl?scope=house", "one of wall, board"),
        ("um", "name its port"),
        ("lines:/absent?baud=fast", "whole number"),
        ("mqtt:tele/#", "one plug's topic"),
        ("mqtt:plug", "MQTT is off"),
    ],
)
def test_mistakes_are_named(tmp_path, name, cause):
    with pytest.raises(UserError, match=cause):
        Bench(tmp_path, RAPL_FILES, name)


def test_an_estimate_follows_the_cores(tmp_path):
    bench = Bench(tmp_path, {"proc/stat": "cpu  100 0 50 9000 70 0 0 5 0 0"})
    bench.meter = LoadEstimate(2, 1.5, MeterContext(tmp_path, clock=bench.clock))
    bench.meter.read()
    assert bench.after(10, {"proc/stat": "cpu  400 0 150 12000 99 0 0 9 0 0"}).joules == pytest.approx(20 + 4 * 1.5)


def test_a_counter_that_cannot_be_read_says_why(tmp_path):
    bench = Bench(tmp_path, RAPL_FILES)
    assert bench.meter.why_silent() is None
    (tmp_path / PACKAGE).unlink()
    assert bench.meter.read() is None and f"cannot read {tmp_path / PACKAGE} (No such" in bench.meter.why_silent()
