import json
import os
import shutil

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from npu.golden import LEAST_CPU_DEPTH
from tests.support.bundles import rehash
from tests.support.command import edgellm, output, refusal, write_tree
from tests.support.drafters import predicting_model
from tests.support.models import SHAPES, TinyModel
from tests.support.mqtt import PATIENCE, DaemonProcess, Listener, Mosquitto, wait_for
from tests.support.pictures import oracle_file
from tests.support.rknnlite import BOARD_FILES


@pytest.fixture
def intel(tiny, bundle_of):
    return bundle_of(tiny("k-equals-v"), "intel-npu", with_golden=True)


@pytest.fixture
def corrupted(intel, tmp_path):
    folder = shutil.copytree(intel, tmp_path / "corrupted")
    halves = np.fromfile(folder / "model.bin", np.uint8)
    model = TinyModel(**SHAPES["k-equals-v"])
    at = halves.tobytes().index(model.tensors["blk.0.ffn_down.weight"][0].tobytes()[:64])
    halves[at + 1 : at + 4096 : 2] ^= 0x80  # half of one matrix changes sign
    halves.tofile(folder / "model.bin")
    return folder


def test_every_conversion_can_be_checked(tmp_path, tiny):
    output("convert", tiny("long-heads"), "-o", tmp_path / "bundle", "--context", 4096)
    for kv in ("f32", "q4_0"):
        verdict = json.loads(output("check", tmp_path / "bundle", "--json", "--kv", kv))
        assert verdict["passed"] and verdict["positions"][-1]["position"] >= LEAST_CPU_DEPTH
    assert "Passed" in output("check", tmp_path / "bundle", "--context", 100)


def test_the_report_sets_our_speeds_beside_the_boards_records(tmp_path):
    model = predicting_model().write(tmp_path / "model.gguf")
    output("convert", model, "-o", tmp_path / "bundle", "--context", 300)
    variables = os.environ | {"EDGELLM_BOARD": "rk3588", "EDGELLM_CORES": "0", "EDGELLM_HEAD": "shortlist"}
    printed = output("check", tmp_path / "bundle", "--report", tmp_path / "board.json", env=variables)
    report = json.loads((tmp_path / "board.json").read_text())
    figures = report["figures"]
    assert figures["prefill_tokens_per_s"] > 0 and figures["plain"]["tokens"] == 128
    assert all(figures[name]["is_same_answer"] and figures[name]["tokens_per_s"] for name in ("shortlisted", "drafted"))
    assert "with its drafter" in printed and f"{report['records'][0]['decode_tokens_per_s']:9.1f}" in printed


@pytest.mark.slow
def test_a_corrupted_graph_fails(intel, corrupted):
    assert "Passed" in output("check", intel, "--device", "npuw-cpu")
    assert "model.bin does not match its hash" in refusal("check", corrupted, "--device", "npuw-cpu")
    rehash(corrupted, "model.bin")
    result = edgellm("check", corrupted, "--device", "npuw-cpu", "--context", 512)
    assert result.returncode == 1 and "FAILED" in result.stdout


def test_two_bundles_are_compared_on_a_text(tmp_path, bundle_of, bundle):
    exact, rounded = (
        bundle_of(TinyModel(types=(kind,)).write(tmp_path / kind.name)) for kind in (Quant.F16, Quant.Q4_0)
    )
    (tmp_path / "text").write_bytes("the lamp is on\r\n".encode("utf-16") * 9)
    arguments = "--against", exact, "--text", tmp_path / "text", "--json"
    assert json.loads(output("check", exact, *arguments))["mean_kl"] == 0
    result = edgellm("check", rounded, *arguments, "--max-kl", 1e-3)
    assert result.returncode == 1 and json.loads(result.stdout)["mean_kl"] > 1e-3
    assert "go together" in refusal("check", exact, "--against", rounded)
    assert "no golden vectors" in refusal("check", bundle)


@pytest.mark.slow
def test_the_daemon_serves_only_from_a_device_that_passes(tmp_path, intel, corrupted):
    rehash(corrupted, "model.bin")
    with Mosquitto(tmp_path) as broker, Listener(broker) as client:
        for folder, device, cause in [(corrupted, "npuw-cpu", "fails the check"), (intel, "NPU", "NPU")]:
            daemon = DaemonProcess(folder, broker.url, tmp_path, device=device, context=512)
            try:
                assert daemon.process.wait(PATIENCE) == 2
            finally:
                daemon.stop()
            assert cause in daemon.log.splitlines()[-1] and not client.on("status")
        for device, used in [("npuw-cpu", "npuw-cpu"), ("NPU", "CPU")]:
            with DaemonProcess(
                intel, broker.url, tmp_path, device=device, fallback_device="CPU", context=512
            ) as daemon:
                client.send({"id": device, "prompt": "hello", "max_tokens": 5})
                assert len(client.first("reply", device)["text"]) >= 5
                seen = wait_for(lambda: [e for e in client.events("telemetry") if e["device"] == used], used)  # noqa: B023
            assert seen[0]["fallback"] == ("falling back to CPU" in daemon.log) == (device == "NPU")


def test_doctor_gives_each_fault_its_remedy(tmp_path):
    assert json.loads(output("doctor", "--json", "--board", "generic"))["findings"]
    write_tree(tmp_path, BOARD_FILES | {"sys/module/rknpu/version": "0.9.2"})
    environment = os.environ | {"EDGELLM_SYSFS_ROOT": str(tmp_path)}
    result = edgellm("doctor", "--json", env=environment)
    faults = {each["name"] for each in json.loads(result.stdout)["findings"] if each["remedy"]}
    assert result.returncode == 1 and faults - {"Open-file limit"} == {"NPU driver"}
    assert "rknn-toolkit-lite2: not installed" in result.stdout  # only the graphs need it
    assert "FAULT: update the board's vendor kernel" in edgellm("doctor", env=environment).stdout


def test_a_report_covers_pictures(tmp_path):
    files = [oracle_file("gemma4", "gguf"), "--mmproj", oracle_file("gemma4", "mmproj.gguf")]
    output("convert", *files, "-o", tmp_path / "bundle", "--board", "generic", "--context", 128)
    said = output("check", tmp_path / "bundle", "--report", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["encoder"]["passed"] and report["figures"]["picture_seconds"] > 0
    assert "Pictures on CPU: passed" in said and "s a picture" in said
