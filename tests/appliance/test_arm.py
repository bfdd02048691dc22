"""The aarch64 wheelhouse, installed by its own script on Debian's arm64 Python, under qemu."""

import os
import subprocess

from tests.support.builds import ARM_ROOT
from tests.support.command import output
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto
from tests.support.outside import missing, program


def test_the_wheelhouse_installs_and_answers(tmp_path, tiny, bundle_of, real_bundle):
    if not (ARM_ROOT / "ready").exists():
        missing("there is no Arm Python; run .ci/arm-python")
    emulator = f"{program('qemu-aarch64')} -L {ARM_ROOT} -cpu cortex-a76"
    (python := tmp_path / "python3").write_text(f'#!/bin/sh\nexec {emulator} -0 "$0" {ARM_ROOT}/usr/bin/python3 "$@"\n')
    python.chmod(0o755)
    options = "--board", "rk3588", "--root", tmp_path / "card", "--python", "3.11"
    output("provision", *options, "--wheelhouse", "--bundle", bundle_of(tiny("shared-kv"), "rknn"))
    home = tmp_path / "card/opt/edgellm"
    subprocess.run([home / "install"], env={"PATH": os.environ["PATH"], "PYTHON": python}, check=True)

    installed = {path.name for path in home.glob("venv/lib/*/site-packages/*")}
    assert "rknnlite" in installed and "openvino" not in installed
    with Mosquitto(tmp_path) as broker, Listener(broker) as client:

        def serving(bundle, **settings):
            command, variables = [home / "venv/bin/edgellm"], {"PYTHONPATH": ""}  # so that no checkout is found
            return DaemonProcess(bundle, broker.url, tmp_path, variables=variables, command=command, **settings)

        with serving(home / "model.bundle", fallback_device="CPU"):
            assert client.ask({"prompt": "hi", "max_tokens": 4})["usage"]["completion_tokens"] == 4
            assert client.first("telemetry")["fallback"]
        with serving(real_bundle, device="neon-dot"):
            question = {"prompt": "What is the capital of France?", "temperature": 0, "max_tokens": 8}
            assert "Paris" in client.ask(question)["text"]
