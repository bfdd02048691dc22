"""The Home Assistant add-on, as far as it runs without a container engine."""

import json
import re
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from edge.settings import Settings
from tests.support.builds import ROOT
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto, free_port

FOLDER = ROOT / "packaging/home-assistant"


def test_the_options_are_settings_and_the_files_exist():
    addon = yaml.safe_load((FOLDER / "addon.yaml").read_text())
    assert addon["schema"].keys() - {"model"} <= Settings.model_fields.keys() >= addon["options"].keys() - {"model"}
    assert addon["version"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    (copied,) = re.findall(r"^COPY (\S+)", (FOLDER / "Dockerfile.addon").read_text(), re.MULTILINE)
    assert (ROOT / copied).is_file()


@pytest.mark.parametrize("has_broker", [True, False])
def test_the_add_on_serves_with_the_supervisors_broker_or_without(tmp_path, bundle, has_broker):
    class Supervisor(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if has_broker and self.headers["Authorization"] == "Bearer granted" else 400)
            self.end_headers()
            self.wfile.write(json.dumps({"data": {"host": "127.0.0.1", "port": broker.port, "ssl": False}}).encode())

    options = {"model": str(bundle), "http_token": "t", "node": "box", "http": free_port(), "state_dir": str(tmp_path)}
    (tmp_path / "options.json").write_text(json.dumps(options))
    with Mosquitto(tmp_path) as broker, Listener(broker) as client, HTTPServer(("127.0.0.1", 0), Supervisor) as server:
        threading.Thread(target=server.handle_request).start()
        call = f"start.main(start.Path('{tmp_path}/options.json'), 'http://127.0.0.1:{server.server_port}')"
        variables = {"PYTHONPATH": str(FOLDER), "SUPERVISOR_TOKEN": "granted"}
        daemon = DaemonProcess(
            "", "", tmp_path, variables=variables, command=[sys.executable, "-c", f"import start; {call}"]
        )
        try:
            daemon.await_log("online;" if has_broker else "serving HTTP")
            assert ("no MQTT broker" in daemon.log) != has_broker
            assert not has_broker or client.ask({"prompt": "hi", "max_tokens": 1})["event_type"] == "done"
        finally:
            assert daemon.stop() == 0
