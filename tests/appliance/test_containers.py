"""The container and the add-on, built from the last commit by buildah and started in a chroot, with no registry.

Debian 12 with its own Python 3.11 stands in for the base image.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from tests.appliance.debian import pristine_debian
from tests.support.builds import ROOT
from tests.support.mqtt import PATIENCE, Listener, Mosquitto, free_port, wait_for
from tests.support.outside import program

QUESTION = {"prompt": "What is the capital of France?", "temperature": 0, "max_tokens": 8}
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
SUPERVISOR = "127.0.0.86"  # the add-on expects it on port 80


class Buildah:
    """With a store of its own."""

    def __init__(self, folder):
        self.command = [program("buildah"), "--root", folder / "store", "--runroot", folder / "run"]

    def __call__(self, *arguments):
        return subprocess.check_output([*self.command, *arguments], text=True).strip()

    def config_of(self, image):
        return json.loads(self("inspect", "--type", "image", image))["Docker"]["config"]


@pytest.fixture(scope="module")
def addon_folder(tmp_path_factory):
    subprocess.run([ROOT / "packaging/home-assistant/assemble", folder := tmp_path_factory.mktemp("addon")], check=True)
    return folder


@pytest.fixture(scope="module")
def buildah(tmp_path_factory, addon_folder):
    """It holds the images `container` and `addon`."""
    buildah = Buildah(folder := tmp_path_factory.mktemp("buildah"))
    (base_name,) = set(re.findall(r"^FROM (\S+)", (addon_folder / "Containerfile").read_text(), re.MULTILINE))
    base = buildah("from", "scratch")
    buildah("add", base, pristine_debian("python-base", "python3,python3-venv,python-is-python3,ca-certificates"), "/")
    buildah(
        "add", base, os.path.realpath(ssl.get_default_verify_paths().cafile), CERTIFICATES
    )  # as this machine trusts
    buildah("config", "--env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "--env", f"PIP_CERT={CERTIFICATES}", base)
    buildah("commit", "--quiet", "--rm", "--format", "docker", base, base_name)
    for image, recipe in (("container", "Containerfile"), ("addon", "Dockerfile")):
        options = "--isolation", "chroot", "--format", "docker", "--pull-never", "--layers"
        buildah("build", *options, "--file", addon_folder / recipe, "--tag", image, addon_folder)
    yield buildah
    buildah("rm", "--all")
    buildah("rmi", "--all", "--force")
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def started(buildah, image, options, arguments, log):
    """Runs the image's entry point as its user. Yields a function that tells whether its health check passes."""
    config = buildah.config_of(image)
    container = buildah("from", "--pull-never", "--add-host", f"supervisor:{SUPERVISOR}", image)
    inside = [*buildah.command, "run", "--isolation", "chroot", *options, container, "--"]

    def is_serving():
        assert process.poll() is None, log.read_text()
        return "serving HTTP" in log.read_text()

    def is_healthy():
        return subprocess.run([*inside, *config["Healthcheck"]["Test"][1:]]).returncode == 0

    assert SUPERVISOR in subprocess.check_output([*inside, "cat", "/etc/hosts"], text=True) and not is_healthy()
    with log.open("w") as file:
        process = subprocess.Popen([*inside, *config["Entrypoint"], *arguments], stdin=subprocess.DEVNULL, stderr=file)
    try:
        wait_for(is_serving, "the daemon")
        yield is_healthy
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait(PATIENCE)
    assert "Traceback" not in log.read_text()


def answer_over_http(port):
    fields = {"messages": [{"role": "user", "content": QUESTION["prompt"]}], "temperature": 0, "max_tokens": 8}
    url, headers = f"http://127.0.0.1:{port}/v1/chat/completions", {"Authorization": "Bearer sesame"}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(fields).encode(), headers)) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


def test_the_container_converts_a_model_and_serves_it_without_root(tmp_path, buildah, smollm2):
    port = free_port()
    options = [
        *("--volume", f"{smollm2('Q8_0')}:/model.gguf:ro"),
        *("--env", "EDGELLM_HTTP_TOKEN=sesame", "--env", f"EDGELLM_HTTP=127.0.0.1:{port}"),
    ]
    assert buildah.config_of("container")["User"] == "edgellm"
    arguments = ["serve", "/model.gguf", "--mqtt", "off"]
    with started(buildah, "container", options, arguments, tmp_path / "log") as is_healthy:
        assert "Paris" in answer_over_http(port) and is_healthy()
    assert "openvino" not in (tmp_path / "log").read_text().lower(), "the kernels were not compiled"


def test_the_add_on_starts_with_its_default_options_and_finds_the_broker(tmp_path, buildah, addon_folder, smollm2):
    class Supervisor(BaseHTTPRequestHandler):
        def do_GET(self):
            is_granted = (self.path, self.headers["Authorization"]) == ("/services/mqtt", "Bearer granted")
            self.send_response(200 if is_granted else 400)
            self.end_headers()
            self.wfile.write(json.dumps({"data": {"host": "127.0.0.1", "port": broker.port, "ssl": False}}).encode())

    port, defaults = free_port(), yaml.safe_load((addon_folder / "config.yaml").read_text())["options"]
    (data := tmp_path / "data").mkdir()
    chosen = {"model": "/model.gguf", "http_token": "sesame", "http": f"127.0.0.1:{port}"}
    (data / "options.json").write_text(json.dumps(defaults | chosen))
    volumes = f"{smollm2('Q8_0')}:/model.gguf:ro", f"{data}:/data"
    options = [*(f"--volume={volume}" for volume in volumes), "--env", "SUPERVISOR_TOKEN=granted"]
    with (
        Mosquitto(tmp_path) as broker,
        Listener(broker, defaults["node"]) as client,
        HTTPServer((SUPERVISOR, 80), Supervisor) as supervisor,
    ):
        threading.Thread(target=supervisor.handle_request, daemon=True).start()
        with started(buildah, "addon", options, [], tmp_path / "log") as is_healthy:
            client.await_status("online")
            assert "Paris" in client.ask(QUESTION)["text"] and "Paris" in answer_over_http(port) and is_healthy()
        client.await_status("offline")
    assert list(data.glob("edgellm/models/*"))
