"""The Home Assistant add-on, as far as it runs without a container engine."""

import json
import os
import re
import runpy
import subprocess
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import typer
import yaml

from edge.cli.main import app
from edge.settings import Settings, load_settings
from tests.support.builds import ROOT
from tests.support.command import write_tree
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto, free_port

FOLDER = ROOT / "packaging/home-assistant"
fault = runpy.run_path(ROOT / "packaging/healthcheck.py")["fault"]


def test_the_options_are_settings_and_the_files_exist():
    addon = yaml.safe_load((FOLDER / "addon.yaml").read_text())
    assert addon["options"].keys() <= addon["schema"].keys() <= {"model", "score_house", *Settings.model_fields}
    assert addon["version"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    (copied,) = re.findall(r"^COPY (\S+)", (FOLDER / "Dockerfile.addon").read_text(), re.MULTILINE)
    assert (ROOT / copied).is_file() and (ROOT / "packaging/healthcheck.py").is_file()


def test_the_options_reach_the_settings_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    options = {
        "home_guarded": ['Gate, "back" 🚪'],
        "home_blinds": [],
        "language": "de, en",
        "home": "off",
        "threads": 2,
    }
    options |= {"home_confirm": "always", "record_house": True, "meter": "", "http_token": "secret"}
    runpy.run_path(FOLDER / "start.py")["use"](options, tmp_path / "edgellm.toml")
    expected = options | {"meter": "auto"}
    assert load_settings(environment=os.environ).model_dump() == Settings(**expected).model_dump()
    assert "secret" not in (tmp_path / "edgellm.toml").read_text()


def test_the_add_on_scores_its_model_on_the_recorded_house(tmp_path, monkeypatch, capfd):
    score, calls = runpy.run_path(FOLDER / "start.py")["score"], []
    monkeypatch.setattr(subprocess, "run", lambda command, check: calls.append(list(map(str, command[3:]))))
    score("-model", tmp_path / "house.json")
    assert "turn record_house on" in capfd.readouterr().err and not calls
    score("-model", write_tree(tmp_path, {"house.json": "{}"}) / "house.json")
    ((name, *arguments),) = calls
    parsed = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    assert (name, parsed["model"], str(parsed["from_request"])) == ("eval", "-model", str(tmp_path / "house.json"))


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
            daemon.await_log("serving HTTP")
            assert fault(str(options["http"]), "t") is None and fault(f"0.0.0.0:{options['http']}", "x")[:3] == "401"
        finally:
            assert daemon.stop() == 0
    assert fault(str(options["http"]), "t").startswith("no answer") and fault("off", "") is None
