from power.health.clocks import Throttling, read_clocks
from power.health.npu_load import NpuLoad
from power.health.thermal import read_temperatures
from power.readings import Sensors
from tests.support.command import write_tree
from tests.support.meters import Clock

VPU, COOLING = "sys/bus/pci/drivers/intel_vpu/0000:00:0b.0", "sys/class/thermal/cooling_device"


def test_without_sensors_all_is_unknown(tmp_path):
    assert all(value in (None, {}) for _, value in Sensors(tmp_path, None, None).read())


def test_temperatures(tmp_path):
    zones = [("soc-thermal", 45_300), ("npu-thermal", ""), ("acpitz", -273_200), ("soc-thermal", 50_000)]
    for index, (name, value) in enumerate(zones):
        write_tree(tmp_path / f"sys/class/thermal/thermal_zone{index}", {"type": name, "temp": value})
    assert read_temperatures(tmp_path) == {"soc-thermal": 45.3, "soc-thermal-thermal_zone3": 50}


def test_a_rockchip_board(tmp_path):
    files = {
        "sys/devices/system/cpu/cpufreq/policy4/scaling_cur_freq": 2_256_000,
        "sys/class/devfreq/fdab0000.npu/cur_freq": 1_000_000_000,
        "sys/class/devfreq/dmc/cur_freq": 2_112_000_000,
        "sys/kernel/debug/rknpu/load": "NPU load:  Core0: 90%, Core1:  6%, Core2:  0%,",
        **{f"{COOLING}0/type": "pwm-fan", f"{COOLING}0/cur_state": 3},
        **{f"{COOLING}1/type": "cpufreq-cpu4", f"{COOLING}1/cur_state": 0},
    }
    throttling = Throttling(write_tree(tmp_path, files))
    assert read_clocks(tmp_path) == {"cpu4": 2256, "npu": 1000, "dmc": 2112}
    assert (NpuLoad(tmp_path).read(), throttling.read()) == (32, False)
    write_tree(tmp_path, {f"{COOLING}1/cur_state": 2})
    assert throttling.read()


def test_an_intel_board(tmp_path):
    count, clock = "sys/devices/system/cpu/cpu0/thermal_throttle/package_throttle_count", Clock()
    write_tree(tmp_path, {f"{VPU}/npu_busy_time_us": 5_000_000, f"{VPU}/npu_current_frequency_mhz": 1950, count: 7})
    load, throttling = NpuLoad(tmp_path, clock), Throttling(tmp_path)
    write_tree(tmp_path, {f"{VPU}/npu_busy_time_us": 6_500_000, count: 8})
    clock.now += 2
    assert (load.read(), read_clocks(tmp_path)) == (75, {"npu": 1950})
    assert [throttling.read(), throttling.read()] == [True, False]
