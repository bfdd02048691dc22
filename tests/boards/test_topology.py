import pytest

from boards.profile import find_board
from boards.topology import choose_cores
from common.errors import UserError
from tests.support.command import write_tree

CPU = "sys/devices/system/cpu/cpu"
RK3588 = {"proc/device-tree/compatible": "radxa,rock-5b\0rockchip,rk3588\0"}
RK3576 = {"proc/device-tree/compatible": "armsom,sige5\0rockchip,rk3576\0"}
CAPACITIES = {f"{CPU}{cpu}/cpu_capacity": value for cpu, value in enumerate([1024, 1024, 1002, 1002] + [422] * 4)}
PANTHER_LAKE = {
    "proc/cpuinfo": "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 204\nmodel name\t: Core Ultra",
    "sys/devices/cpu_core/cpus": "0-3",
    "sys/devices/cpu_atom/cpus": "4-15",
    **{f"{CPU}{cpu}/cache/index3/level": 3 for cpu in range(12)},
}
LOW_POWER_FIRST = {**PANTHER_LAKE, "sys/devices/cpu_lowpower/cpus": "4-7"}
SMT = {f"{CPU}{cpu}/topology/thread_siblings_list": f"{cpu % 2},{cpu % 2 + 2}" for cpu in range(4)}
CLOCKS = {f"{CPU}{cpu}/cpufreq/cpuinfo_max_freq": value for cpu, value in enumerate([1400, 1400, 2000, 2100])}


@pytest.mark.parametrize(
    ("tree", "name"),
    [
        (RK3588, "rk3588"),
        (RK3576, "rk3576"),
        (PANTHER_LAKE, "panther-lake"),
        ({"proc/device-tree/compatible": "raspberrypi,5-model-b\0brcm,bcm2712\0"}, "raspberry-pi-5"),
        ({}, "generic"),
    ],
)
def test_detection(tmp_path, tree, name):
    assert find_board(root=write_tree(tmp_path, tree)).name == name


def test_unknown_board_lists_the_known():
    with pytest.raises(UserError, match=r"rk3599.*rk3588"):
        find_board("rk3599")


@pytest.mark.parametrize(
    ("tree", "allowed", "threads", "cores"),
    [
        (RK3588, range(8), None, [4, 5, 6, 7]),
        (RK3576, range(8), 6, [4, 5, 6, 7, 0, 1]),
        (RK3588, [0, 1, 6], None, [6]),
        (RK3588, [0, 1], None, [0, 1]),
        (RK3588 | CAPACITIES, range(8), None, [0, 1, 2, 3]),
        (PANTHER_LAKE, range(16), None, [0, 1, 2, 3]),
        (PANTHER_LAKE, range(10, 16), None, [10, 11]),
        (PANTHER_LAKE, range(10, 16), 3, [10, 11, 12]),
        (LOW_POWER_FIRST, range(4, 16), None, [8, 9, 10, 11]),
        (SMT, range(4), None, [0, 1]),
        (SMT, [1, 2, 3], None, [1, 2]),
        (SMT, range(4), 9, [0, 1, 2, 3]),
        (CLOCKS, range(4), None, [2, 3]),
    ],
)
def test_cores(tmp_path, tree, allowed, threads, cores):
    root = write_tree(tmp_path, tree)
    assert choose_cores(find_board(root=root), threads, allowed, root) == cores
