"""`edgellm serve`, `edgellm ask` and `edgellm forget`"""

import logging
import uuid
from pathlib import Path
from typing import Annotated, Any

import typer

from common.errors import UserError
from edge.cli import options
from edge.cli.store import open_model
from edge.cli.terminal import question, read_pictures, request_from, show
from edge.daemon.service import Daemon
from edge.daemon.systemd import JournalFormatter, writes_to_journal
from edge.mqtt import discovery
from edge.mqtt.broker import Broker
from edge.mqtt.client import MqttClient
from edge.mqtt.link import Link
from edge.settings import load_settings


def serve(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help=f"{options.MODEL_HELP} Default: the `bundle` setting.")
    ] = None,
    config: options.Config = None,
    mqtt: options.Mqtt = None,
    http: Annotated[str | None, typer.Option(metavar="[HOST:]PORT", help="Also serve HTTP there.")] = None,
    node: options.Node = None,
    state_dir: Annotated[Path | None, typer.Option(help="Where the daemon keeps its files.")] = None,
    meter: options.Meter = None,
    threads: options.Threads = None,
    context: options.Context = None,
    device: options.Device = None,
    kv: options.Kv = None,
) -> None:
    """Answer prompts over MQTT and HTTP until stopped. SIGHUP reloads the settings."""
    logging.getLogger("edge").setLevel(logging.INFO)
    if writes_to_journal():
        logging.getLogger().handlers[0].setFormatter(JournalFormatter())
    model_flags: dict[str, Any] = {"threads": threads, "context": context, "device": device, "kv": kv}
    flags: dict[str, Any] = {"mqtt": mqtt, "http": http, "node": node, "state_dir": state_dir}
    if model is not None:
        # A path is the daemon's to open: it may fall back from a damaged bundle, and a reload follows a link anew.
        is_bundle = Path(model).is_dir() or model.endswith(".bundle")
        flags["bundle"] = (
            model if is_bundle else open_model(model, load_settings(config, **flags, **model_flags)).folder
        )
    Daemon(lambda: load_settings(config, meter=meter, **flags, **model_flags)).run()


def ask(
    command: typer.Context,
    prompt: options.PromptText,
    config: options.Config = None,
    mqtt: options.Mqtt = None,
    node: options.Node = None,
    conversation: Annotated[str | None, typer.Option(help="Continue the conversation of this name.")] = None,
    priority: Annotated[str | None, typer.Option(help="interactive, normal (default) or background.")] = None,
    image: options.Images = None,
    system: options.System = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    seed: options.Seed = None,
    think: options.Think = False,
    timeout: Annotated[float, typer.Option(min=0, max=86_400, help="Seconds to wait for the reply.")] = 600,
    as_json: options.AsJson = False,
) -> None:
    """Ask a running daemon."""
    request = request_from(command, question(prompt), images=read_pictures(image), stream=not as_json)
    with MqttClient(load_settings(config, mqtt=mqtt, node=node)) as client:
        reply = client.ask(request, lambda text: None if as_json else show("text", text), timeout)
    if as_json:
        print(reply.model_dump_json())
    if reply.error:
        raise UserError(f"{reply.error.message} ({reply.error.code})")
    if not as_json:
        print()


def forget(config: options.Config = None, mqtt: options.Mqtt = None, node: options.Node = None) -> None:
    """Remove a node's device from Home Assistant. It comes back if the daemon connects again with discovery on."""
    settings = load_settings(config, mqtt=mqtt, node=node)
    topic = discovery.config_topic(settings.discovery_prefix, settings.node)
    link = Link(Broker.from_settings(settings), f"edgellm-forget-{uuid.uuid4().hex[:8]}", [topic], lambda message: None)
    link.connect()
    link.publish(topic, "", retain=True)
    link.close()
    print(f"Cleared {topic}")
