"""The add-on's entry point: turns its options, and the Supervisor's broker, into settings for `edgellm serve`.

With the argument `health`, it is the health check.
"""

import json
import os
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

OPTIONS = Path("/data/options.json")
BROKER_SERVICE = "http://supervisor/services/mqtt"
DEFAULTS = {"http": "0.0.0.0:11434", "board": "generic", "state_dir": "/data/state/edgellm"}  # there is no NPU runtime
SECRETS = ("http_token", "mqtt_password")
EDGELLM = [sys.executable, "-m", "edge"]


def broker_settings(service: str, token: str) -> dict[str, str]:
    request = urllib.request.Request(service, headers={"Authorization": f"Bearer {token}"})
    try:
        with urllib.request.urlopen(request, timeout=30) as response:
            broker = json.load(response)["data"]
    except urllib.error.HTTPError:
        print("Home Assistant has no MQTT broker, so there is only HTTP, and no power sensors", file=sys.stderr)
        return {"mqtt": "off"}
    address = f"{'mqtts' if broker.get('ssl') else 'mqtt'}://{broker['host']}:{broker['port']}"
    return {"mqtt": address, "mqtt_username": broker.get("username"), "mqtt_password": broker.get("password")}


def use(settings: dict[str, object], path: Path) -> None:
    """Secrets become variables. The rest go in a file, where an entity's name may hold a comma."""
    given = {name: value for name, value in settings.items() if value not in (None, "")}
    os.environ.update({f"EDGELLM_{name.upper()}": str(given.pop(name)) for name in SECRETS if name in given})
    lines = (f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in given.items())
    path.write_text("".join(lines), encoding="utf-8")
    os.environ["EDGELLM_CONFIG"] = str(path)


def score(model: str, house: Path) -> None:
    if not house.exists():
        print("No house to score on yet: turn record_house on, say something, and restart", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*EDGELLM, "eval", "--from-request", house, "--", model, Path(folder, "commands")], check=False)


def main(options_file: Path = OPTIONS, service: str = BROKER_SERVICE) -> None:
    options = json.loads(options_file.read_bytes())
    model, scores = options.pop("model"), options.pop("score_house", False)
    settings = DEFAULTS | broker_settings(service, os.environ["SUPERVISOR_TOKEN"]) | options
    use(settings, options_file.with_name("edgellm.toml"))
    if scores:
        score(model, Path(settings["state_dir"], "house.json"))
    os.execv(sys.executable, [*EDGELLM, "serve", "--", model])


def health(options_file: Path = OPTIONS) -> None:
    import healthcheck  # beside this file in the image

    settings = DEFAULTS | json.loads(options_file.read_bytes())
    sys.exit(healthcheck.fault(str(settings["http"]), settings["http_token"]))


if __name__ == "__main__":
    health() if sys.argv[1:] == ["health"] else main()
