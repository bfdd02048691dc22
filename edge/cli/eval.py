"""`edgellm eval`"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from common.errors import UserError
from edge.cli import options
from edge.cli.store import open_model
from edge.cli.terminal import progress_bars
from edge.daemon.sensors import open_sensors
from edge.evaluation.backends import Backend, LocalModel, Server
from edge.evaluation.commands import read_commands, read_text, write_commands
from edge.evaluation.generation import make_commands
from edge.evaluation.playing import TurnResult, evaluate
from edge.evaluation.report import Counts, Report, summarise
from edge.runner.loading import load_runner
from edge.settings import load_settings


def evaluate_commands(
    model: Annotated[
        str, Argument(metavar="MODEL_OR_URL", help="A model, as for `run`, or a server: Ollama's, or OpenAI's at /v1.")
    ],
    commands: Annotated[
        Path,
        Argument(metavar="COMMANDS", help="A folder with houses.json and commands.jsonl, or a file of such lines."),
    ],
    from_request: Annotated[
        Path | None, Option(metavar="FILE", help="First write COMMANDS, from a request that Home Assistant sent.")
    ] = None,
    only_set: Annotated[str | None, Option("--set", help="Only the commands of this set.")] = None,
    name: Annotated[str, Option("--model", help="The model's name on the server.")] = "edge",
    token_file: Annotated[Path | None, Option(help="Holds the server's API key.")] = None,
    home: Annotated[str | None, Option(help="For a bundle: on (default) or off.")] = None,
    home_examples: Annotated[str | None, Option(help="For a bundle: auto (default), on or off.")] = None,
    language: Annotated[str | None, Option(help="For a bundle: the household's languages, such as de,en.")] = None,
    houses: Annotated[Path | None, Option(metavar="FOLDER", help="Recorded requests, in place of houses.json.")] = None,
    meter: options.Meter = None,
    config: options.Config = None,
    threads: options.Threads = None,
    context: options.Context = None,
    device: options.Device = None,
    kv: options.Kv = None,
    as_json: options.AsJson = False,
) -> None:
    """Score a model on commands and dialogues for a house. Nothing is switched."""
    is_server = model.lower().startswith(("http://", "https://"))
    for_bundle: dict[str, Any] = {"home": home, "home_examples": home_examples, "threads": threads, "context": context}
    for_bundle |= {"device": device, "kv": kv, "language": language}
    if is_server and (given := [option for option, value in for_bundle.items() if value is not None]):
        raise UserError(f"--{given[0].replace('_', '-')} is for a bundle; a server has its own settings")
    settings = load_settings(config, meter=meter, **for_bundle)
    if from_request:
        write_commands(make_commands(from_request), commands)
    chosen, token = read_commands(commands, only_set, houses), read_text(token_file).strip() if token_file else None
    bundle = None if is_server else open_model(model, settings)
    backend: Backend = LocalModel(load_runner(bundle, settings)) if bundle else Server(model, name, token)
    results = []
    # This board's own meter says nothing of a server, unless it is named.
    with open_sensors(settings) if bundle or meter else contextlib.nullcontext() as sensors, progress_bars() as stage:
        advance = stage("Commands", chosen.scored_turns)
        for result in evaluate(backend, chosen, sensors.monitor if sensors else None):
            results.append(result)
            advance(1)
    report = summarise(results)
    print(report.model_dump_json() if as_json else "\n".join(_lines(report)))


def _lines(report: Report) -> Iterator[str]:
    yield from (
        f"{each.verdict:8}{each.command!r} -> {_outcome(each)}" for each in report.results if each.verdict != "right"
    )
    yield from (f"{kind:20}{_counts(counts)}" for kind, counts in report.kinds.items())
    yield f"Of {_counts(report)}"
    if report.by_model.commands < report.commands:
        yield f"The model's part, of {_counts(report.by_model)}"
    energy = "joules not measured" if report.command_joules is None else f"{report.command_joules} J"
    warm = "" if report.command_s is None else f"; any other: {report.command_s} s, {energy}"
    yield f"A house's first command: {report.first_command_s} s{warm}"


def _counts(counts: Counts) -> str:
    text = (
        f"{counts.commands}: {counts.right} right, {counts.wrong} wrong, {counts.refused} refused, {counts.idle} idle"
    )
    text += f" ({counts.errors} by an error)" if counts.errors else ""
    return text + (f"; {counts.asked} got a question, and {counts.confirmed} a yes" if counts.asked else "")


def _outcome(result: TurnResult) -> str:
    calls = (f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}" for call in result.calls)
    return "; ".join(calls) or repr(result.error or result.text[:120])
