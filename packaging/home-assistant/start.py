"""The add-on's entry point: turns its options, and the Supervisor's broker, into settings for `edgellm serve`."""

import json
import os
import sys
import urllib.error
import urllib.request
from pathlib import Path

OPTIONS = Path("/data/options.json")
BROKER_SERVICE = "http://supervisor/services/mqtt"
DEFAULTS = {"http": "0.0.0.0:11434", "board": "generic"}  # the image has no NPU runtime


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


def main(options_file: Path = OPTIONS, service: str = BROKER_SERVICE) -> None:
    options = json.loads(options_file.read_bytes())
    model = options.pop("model")
    settings = DEFAULTS | broker_settings(service, os.environ["SUPERVISOR_TOKEN"]) | options
    texts = {name: ",".join(each) if isinstance(each, list) else each for name, each in settings.items()}
    os.environ.update({f"EDGELLM_{name.upper()}": str(text) for name, text in texts.items() if text is not None})
    os.execv(sys.executable, [sys.executable, "-m", "edge", "serve", "--", model])


if __name__ == "__main__":
    main()
