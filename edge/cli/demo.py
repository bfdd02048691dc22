"""`edgellm demo`: the whole path, with nothing to set up."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from boards.profile import find_board
from common.errors import UserError
from edge.api.parsing import parse_request
from edge.cli.store import bundle_for
from edge.cli.terminal import show, speed_line
from edge.mqtt import embedded
from edge.mqtt.client import MqttClient
from edge.settings import ENVIRONMENT_PREFIX, load_settings

MODEL = "smollm2:135m"
QUESTION = "Give me three short tips for saving energy at home."
NODE = "demo"
PATIENCE_SECONDS = 300


def demo(
    prompt: Annotated[str, typer.Argument(metavar="[PROMPT]")] = QUESTION,
    bundle: Annotated[Path | None, typer.Option(help="Serve this bundle, and fetch nothing.")] = None,
) -> None:
    """Fetch a small model, serve it through a built-in broker, and ask it something."""
    request = parse_request({"prompt": prompt, "stream": True, "temperature": 0, "max_tokens": 160})
    with embedded.embedded_broker() as url, tempfile.TemporaryDirectory() as state_dir:
        bundle = bundle_for(str(bundle or MODEL), find_board("generic")).folder  # an NPU needs setting up
        print(f"Serving {bundle} through {url}", flush=True)
        settings = load_settings(environment={}, mqtt=url, node=NODE)
        with _daemon(bundle, url, state_dir), MqttClient(settings) as client:
            print(f"\nedgellm/{NODE}/prompt: {prompt}\n\nedgellm/{NODE}/stream:", flush=True)
            reply = client.ask(request, lambda text: show("text", text), PATIENCE_SECONDS)
            if not (reply.usage and reply.timing):
                raise UserError(reply.error.message if reply.error else "the daemon sent no answer")
            print(f"\n\nedgellm/{NODE}/reply: {speed_line(reply.usage, reply.timing)}")
            print(f"\nedgellm/{NODE}/telemetry: {client.next_telemetry(PATIENCE_SECONDS)}")


@contextmanager
def _daemon(bundle: Path, url: str, state_dir: str) -> Iterator[None]:
    """A real `edgellm serve`, kept from the settings of any other, and online when the block begins."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ENVIRONMENT_PREFIX)}
    arguments = ["serve", str(bundle), "--mqtt", url, "--node", NODE, "--state-dir", state_dir]
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "edge", *arguments], env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            line = ""
            for line in process.stderr or ():
                if line.startswith("INFO: online"):
                    break
                if line.startswith(("INFO", "WARNING")):
                    print(line.removeprefix("INFO: "), end="", flush=True)
            else:
                raise UserError(f"the daemon did not start: {line.removeprefix('error: ')}")
            yield
        finally:
            process.terminate()
            process.communicate()
