"""Trials in a child process, the choice of a path, and what an owner sees of them."""

import json
import os
from dataclasses import replace

import pytest

from common.errors import DeviceError, UserError
from npu import selection, trial
from npu.executor import ExecutorOptions
from npu.selection import open_tried
from npu.trial import Trial
from tests.support.command import edgellm, output
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto


@pytest.fixture
def bundle(tiny, int8_bundle):
    return int8_bundle(tiny("llama"), with_golden=True)


@pytest.fixture
def options(npu, tmp_path):
    return ExecutorOptions(context=300, cores=(0,), rknn_library=npu.path, cache_dir=tmp_path / "compiled")


def works(device, speed):
    return Trial(device=device, outcome="works", prefill_tokens_per_s=speed)


def lacks(device, outcome):
    return Trial(device=device, outcome=outcome, fault=f"no {device}")


@pytest.mark.parametrize(
    ("trials", "device", "fault"),
    [
        ([works("matmul", 400), works("graphs", 120), works("CPU", 150)], "NPU", None),
        ([works("matmul", 400), lacks("graphs", "failed"), works("CPU", 150)], "NPU", None),
        ([works("matmul", 100), lacks("graphs", "refused"), works("CPU", 150)], "CPU", None),
        ([lacks("matmul", "failed"), works("graphs", 120), works("CPU", 150)], "CPU", "matmul: no matmul"),
        ([lacks("matmul", "failed"), lacks("graphs", "refused")], "CPU", "matmul: no matmul"),
    ],
)
def test_npu_means_the_fastest_path_that_passes(bundle, options, monkeypatch, trials, device, fault):
    by_device = {each.device: each for each in trials}
    monkeypatch.setattr(selection, "try_once", lambda bundle, options, device, with_golden: by_device[device])
    executor = open_tried(bundle, options)
    assert (executor.device, executor.fault, executor.driver is None) == (device, fault, device == "CPU")


def test_a_crash_ends_only_the_child(bundle, options, npu):
    npu.fail("crash 5")
    executor = open_tried(bundle, replace(options, device="matmul"))
    assert executor.device == "CPU" and not any(npu.runs_by_core)
    assert "crashed (Aborted): stand-in librknnrt: a crash was asked for" in executor.fault
    assert not list(options.cache_dir.rglob("*.json"))


def test_a_hang_ends_only_the_child(bundle, options, monkeypatch):
    monkeypatch.setattr(trial, "MOST_SECONDS", 0.01)
    assert "did not end" in open_tried(bundle, replace(options, device="matmul")).fault


def test_a_pass_is_remembered_until_the_library_changes(bundle, options, npu, monkeypatch):
    first = trial.try_once(bundle, options, "matmul", with_golden=True)
    assert first.outcome == "works" and 0 < first.golden_kl < 0.01 and first.prefill_tokens_per_s > 0
    monkeypatch.setattr(trial, "try_device", lambda *arguments: lacks("matmul", "failed"))
    assert trial.try_once(bundle, options, "matmul", with_golden=True) == first
    npu.path.touch()
    assert trial.try_once(bundle, options, "matmul", with_golden=True) != first


def test_a_model_that_int8_would_harm_fails_its_trial(tiny, int8_bundle, options, monkeypatch):
    monkeypatch.setattr("npu.rknn.matmul.accelerator.MatmulAccelerator.rounding_kl", 0)
    bundle = int8_bundle(tiny("shared-kv"), with_golden=True)
    result = trial._measure(bundle, replace(options, device="matmul"), with_golden=True)
    assert result.outcome == "failed" and "fails the check" in result.fault


def test_what_is_missing_or_mistyped_is_refused(bundle, options, tmp_path):
    with pytest.raises(DeviceError, match=r"does not load.*; also, the bundle has no graphs"):
        open_tried(bundle, replace(options, rknn_library=tmp_path / "absent.so"))
    with pytest.raises(UserError, match="has no device 'TPU'") as raised:
        open_tried(bundle, replace(options, device="TPU"))
    assert not isinstance(raised.value, DeviceError)


def test_the_daemon_answers_through_a_failure_and_says_so(bundle, npu, tmp_path):
    request = {"prompt": "the lamp is on " * 20, "max_tokens": 8, "temperature": 0}
    settings = {"context": 400, "threads": 1, "rknn_library": npu.path, "npu_cores": "0-1", "telemetry_interval": 0.1}
    with Mosquitto(tmp_path) as broker, Listener(broker) as client:
        with DaemonProcess(bundle.folder, broker.url, tmp_path, device="CPU", **settings):
            expected = client.ask(request)["text"]
        (tmp_path / "second").mkdir()  # so that no prefix is restored
        trigger = tmp_path / "fault"
        variables = {"RKNN_STAND_IN": f"@{trigger}"}
        with DaemonProcess(
            bundle.folder, broker.url, tmp_path / "second", variables=variables, device="matmul", **settings
        ):
            client.await_telemetry(lambda now: now["device"] == "matmul" and not now["fallback"])
            trigger.write_text("zeros 1 1")
            assert client.ask(request)["text"] == expected
            now = client.await_telemetry(lambda now: now["fallback"])
    assert now["device"] == "CPU" and "core 1 gave a wrong result" in json.dumps(now)


def test_check_fails_on_a_fallback_and_reports_every_path(bundle, npu, tmp_path):
    npu.fail("zeros 1 2")
    secrets = {"EDGELLM_MQTT": "mqtt://me:hunter2@127.0.0.1", "EDGELLM_NODE": "kitchen"}
    variables = os.environ | secrets | {"EDGELLM_RKNN_LIBRARY": str(npu.path)}
    path = tmp_path / "report.json"
    result = edgellm("check", bundle.folder, "--device", "matmul", "--context", 200, "--report", path, env=variables)
    assert result.returncode == 1 and "Fault: the NPU's core 2 gave a wrong result" in result.stdout
    report = json.loads(path.read_text())
    matmul, cpu = report["trials"]
    assert "cores [0, 1]" in matmul["driver"] and "shapes exact" in matmul["driver"] and cpu["device"] == "CPU"
    assert matmul["golden_kl"] > cpu["golden_kl"] and matmul["prefill_tokens_per_s"] > 0
    assert "System" in [finding["name"] for finding in report["findings"]] and not report["verdict"]["passed"]
    assert "hunter2" not in path.read_text() and "kitchen" not in path.read_text()


def test_the_report_is_written_when_the_check_cannot_run(bundle, tmp_path):
    path = tmp_path / "report.json"
    assert edgellm("check", bundle.folder, "--context", 100, "--report", path).returncode == 2
    report = json.loads(path.read_text())
    assert [each["outcome"] for each in report["trials"]] == ["refused", "refused", "works"]
    assert "the bundle is for rk3588" in report["fault"]


def test_from_a_gguf_file_to_an_answer_without_rockchips_packages(tiny, npu, tmp_path):
    output("convert", tiny("llama"), "-o", tmp_path / "b", "--board", "rk3576", "--no-graphs", "--context", 64)
    assert not list((tmp_path / "b").glob("*.rknn"))
    variables = os.environ | {"EDGELLM_RKNN_LIBRARY": str(npu.path)}
    result = edgellm("run", tmp_path / "b", "the lamp", "--device", "matmul", "--max-tokens", 4, env=variables)
    assert result.returncode == 0 and result.stdout.strip() and "falling back" not in result.stderr
