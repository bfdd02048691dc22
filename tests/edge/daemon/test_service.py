import os
import shutil
from pathlib import Path

import pytest

from common.errors import UserError
from edge.daemon.checks import verify_once
from npu.bundle import reader
from tests.support.command import EDGELLM, write_tree
from tests.support.mqtt import PATIENCE, DaemonProcess, wait_for

COUNTER = "sys/class/powercap/intel-rapl:0/energy_uj"


def test_a_stop_fails_what_is_left_and_says_offline(tmp_path, bundle, broker, client):
    with DaemonProcess(bundle, broker.url, tmp_path, queue_size=1) as daemon:
        client.occupy("running")
        for name in ("waiting", "refused"):
            client.send({"id": name, "prompt": "my secret"})
        client.first("reply", "refused")
        assert daemon.stop() == 0
    client.await_status("offline")
    assert [reply["error"]["code"] for reply in client.events("reply")] == ["busy", "shutting_down", "shutting_down"]
    assert "secret" not in daemon.log


def test_never_online_without_a_real_token(tmp_path, overflowing, broker, client):
    daemon = DaemonProcess(overflowing, broker.url, tmp_path)
    try:
        assert daemon.process.wait(PATIENCE) == 2
    finally:
        daemon.stop()
    assert "not finite" in daemon.log and not client.on("status")


def test_energy_from_a_sensor_through_a_kill(tmp_path, bundle, broker, client):
    zones = {"sys/class/thermal/thermal_zone0/type": "soc-thermal", "sys/class/thermal/thermal_zone0/temp": 51_500}
    write_tree(tmp_path, zones | {COUNTER: 0, COUNTER.replace("energy_uj", "name"): "package-0"})
    write_tree(tmp_path, {"state/energy.json": '{"format_version": 1, "joules": 13320000}'})
    settings = {"sysfs_root": tmp_path, "telemetry_interval": 0.1}
    with DaemonProcess(bundle, broker.url, tmp_path, **settings):
        client.occupy("metered")
        write_tree(tmp_path, {COUNTER: 36_000_000})
        client.send("metered", "cancel")
        assert (energy := client.first("reply")["energy"])["joules"] == energy["decode_joules"] == 36
        assert (energy["prompt_joules"], energy["scope"], energy["source"]) == (0, "package", "rapl")
        telemetry = wait_for(lambda: [event for event in client.events("telemetry") if event["power_w"]], "watts")[0]
        assert (telemetry["source"], telemetry["temperature_c"], telemetry["energy_kwh"]) == ("rapl", 51.5, 3.7)
    with DaemonProcess(bundle, broker.url, tmp_path, **settings) as daemon:
        wait_for(lambda: client.events("telemetry")[-1]["energy_kwh"] == 3.70001, "the saved total")
        client.await_status("online")
        daemon.process.kill()
        client.await_status("offline")
    totals = [event["energy_kwh"] for event in client.events("telemetry") if event["energy_kwh"] is not None]
    assert totals == sorted(totals)


def thread_affinities(daemon):
    return [os.sched_getaffinity(int(task.name)) for task in Path(f"/proc/{daemon.process.pid}/task").iterdir()]


@pytest.fixture
def two_cores():
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("needs two cores")
    return cores[:2]


def capacities(root, by_core):
    return write_tree(root, {f"sys/devices/system/cpu/cpu{cpu}/cpu_capacity": value for cpu, value in by_core.items()})


def test_every_thread_keeps_to_the_big_cores(tmp_path, bundle, broker, client, two_cores):
    little, big = two_cores
    root, with_blas_threads = capacities(tmp_path, {little: 400, big: 1024}), {"OPENBLAS_NUM_THREADS": "2"}
    with DaemonProcess(bundle, broker.url, tmp_path, "box", with_blas_threads, EDGELLM, sysfs_root=root) as daemon:
        client.occupy("work")
        assert {frozenset(cores) for cores in thread_affinities(daemon)} == {frozenset([big])}


def test_each_compute_thread_has_its_own_core(tmp_path, tiny, bundle_of, target, broker, client, two_cores):
    bundle = bundle_of(tiny("shared-kv"), target)
    with DaemonProcess(bundle, broker.url, tmp_path, command=EDGELLM, sysfs_root=tmp_path, threads=2) as daemon:
        client.occupy("work")
        wait_for(lambda: all({core} in thread_affinities(daemon) for core in two_cores), "pinned threads")
        assert set().union(*thread_affinities(daemon)) == set(two_cores)


def test_large_files_are_hashed_at_first_use_and_after_a_change(tmp_path, bundle, monkeypatch):
    monkeypatch.setattr(reader, "ALWAYS_HASHED_BYTES", 0)
    folder = shutil.copytree(bundle, tmp_path / "bundle")
    verify_once(reader.open_bundle(folder), tmp_path)
    (folder / "weights.bin").write_bytes((folder / "weights.bin").read_bytes()[::-1])
    opened = reader.open_bundle(folder)
    with pytest.raises(UserError, match=r"weights\.bin does not match"):
        verify_once(opened, tmp_path)
