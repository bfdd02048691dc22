import pytest
from power.meters.discovery import find_meter
from power.thermal import read_temperatures

from power.ledger import Ledger
from power.monitor import PowerMonitor
from tests.support.command import write_tree

RAPL, HWMON = "sys/class/powercap/intel-rapl", "sys/class/hwmon/hwmon"
PACKAGE = f"{RAPL}:0/energy_uj"
ZONES = {":0": "package-0", ":0:0": "core", ":1": "psys", "-mmio:0": "package-0"}


class Bench:
    """A monitor on a made-up tree, with a clock that the test moves."""

    def __init__(self, root, files):
        self.root, self.now = write_tree(root, files), 0.0
        self.monitor = PowerMonitor(find_meter(root), lambda: self.now)
        self.start = self.monitor.sample()

    def after(self, seconds, files):
        self.now += seconds
        write_tree(self.root, files)
        return self.monitor.sample()


@pytest.fixture
def rapl(tmp_path):
    files = {f"{RAPL}{zone}/name": name for zone, name in ZONES.items()}
    files |= {f"{RAPL}{zone}/energy_uj": 90_000_000 for zone in ZONES}
    return Bench(tmp_path, files | {f"{RAPL}:0/max_energy_range_uj": 100_000_000})


def test_rapl_counts_the_package_once_and_through_a_wrap(rapl):
    assert rapl.monitor.watts() is None
    rapl.after(1, {f"{RAPL}{zone}/energy_uj": 97_000_000 for zone in ZONES})
    rapl.after(1, {PACKAGE: 4_000_000})
    energy = rapl.monitor.energy_since(rapl.start)
    assert (energy.joules, energy.scope, energy.source, rapl.monitor.watts()) == (14, "package", "rapl", 7)


def test_an_unreadable_counter_is_unknown_not_zero(rapl):
    rapl.after(1, {PACKAGE: 91_000_000})
    during = rapl.after(1, {PACKAGE: ""})
    assert rapl.monitor.watts() is None
    recovered = rapl.after(1, {PACKAGE: 95_000_000})
    rapl.after(1, {PACKAGE: 98_000_000})
    assert rapl.monitor.energy_since(rapl.start) is None
    assert rapl.monitor.energy_since(during) is None
    assert rapl.monitor.energy_since(recovered).joules == 3


def test_a_stale_reading_is_unknown(rapl):
    rapl.after(1, {PACKAGE: 91_000_000})
    rapl.now += 10
    assert rapl.monitor.watts() is None


def test_a_gauge_is_integrated_only_with_enough_samples(tmp_path):
    bench = Bench(tmp_path, {f"{HWMON}3/name": "ina226", f"{HWMON}3/power1_input": 4_000_000})
    assert bench.monitor.energy_since(bench.start) is None
    for watts in (5, 6, 7, 8):
        bench.after(0.25, {f"{HWMON}3/power1_input": watts * 1_000_000})
    assert bench.monitor.energy_since(bench.start).joules == 6


def test_ina3221_multiplies(tmp_path):
    files = {f"{HWMON}0/name": "ina3221", f"{HWMON}0/in1_input": 12_000, f"{HWMON}0/curr1_input": 500}
    assert Bench(tmp_path, files).monitor.watts() == 6


def test_a_usb_contract_is_no_meter(tmp_path):
    files = {f"{HWMON}0/name": "tcpm_source_psy_4_0022", f"{HWMON}0/power1_input": 60_000_000}
    assert find_meter(write_tree(tmp_path, files)) is None


def test_temperatures(tmp_path):
    zones = [("soc-thermal", 45_300), ("npu-thermal", ""), ("acpitz", -273_200), ("soc-thermal", 50_000)]
    for index, (name, value) in enumerate(zones):
        write_tree(tmp_path / f"sys/class/thermal/thermal_zone{index}", {"type": name, "temp": value})
    assert read_temperatures(tmp_path) == {"soc-thermal": 45.3, "soc-thermal-thermal_zone3": 50}


def test_the_ledger_reports_only_what_a_restart_would_find(tmp_path):
    path = tmp_path / "energy.json"
    path.write_text('{"format_version": 1, "joules": 13320000}')
    ledger = Ledger(path)
    assert ledger.kwh == 3.7
    ledger.save(360_000)
    assert ledger.kwh == Ledger(path).kwh == 3.8
    (tmp_path / "energy.json.partial").mkdir()  # so that the write fails
    ledger.save(720_000)
    assert ledger.kwh == Ledger(path).kwh == 3.8


def test_a_damaged_ledger_is_unknown_and_left_alone(tmp_path):
    path = tmp_path / "energy.json"
    path.write_text('{"joul')
    ledger = Ledger(path)
    ledger.save(5)
    assert (ledger.kwh, path.read_text()) == (None, '{"joul')
