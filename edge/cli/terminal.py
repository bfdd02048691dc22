"""Questions from the command line, and answers to the terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import typer
from rich.console import Console
from rich.progress import Progress

from common.errors import UserError
from edge.api.answer import Channel, Timing, Usage
from edge.api.parsing import FIELD_NAMES, parse_request
from edge.api.pictures import MAX_PICTURE_BYTES, Picture
from edge.api.request import Request


def read_standard_input() -> str:
    """As bytes, so that no line ending is translated."""
    try:
        return sys.stdin.buffer.read().decode()
    except UnicodeDecodeError as error:
        raise UserError(f"standard input is not UTF-8 (byte {error.start}); convert it to UTF-8") from None


def request_from(command: typer.Context, prompt: str, **fields: object) -> Request:
    """Takes each of the command's options that is named like a field of the request."""
    options = {name: value for name, value in command.params.items() if name in FIELD_NAMES}
    return parse_request(options | {"prompt": prompt.removeprefix("\ufeff")} | fields)


def read_pictures(paths: list[Path] | None) -> list[Picture]:
    pictures = []
    for path in paths or ():
        with path.open("rb") as file:
            pictures.append(Picture(data=file.read(MAX_PICTURE_BYTES + 1)))
        try:
            pictures[-1].header  # noqa: B018
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
    return pictures


def question(argument: str) -> str:
    return read_standard_input() if argument == "-" else argument


def show(channel: Channel, text: str) -> None:
    """Reasoning goes to standard error, so that a pipe gets the answer alone."""
    print(text, end="", flush=True, file=sys.stdout if channel == "text" else sys.stderr)


def speed_line(usage: Usage, timing: Timing) -> str:
    def rate(tokens_per_s: float | None) -> str:
        return f" at {tokens_per_s:.1f} tok/s" if tokens_per_s else ""

    return (
        f"prompt: {usage.prompt_tokens} tokens ({usage.cached_tokens} cached){rate(timing.prompt_tokens_per_s)}; "
        f"answer: {usage.completion_tokens} tokens{rate(timing.decode_tokens_per_s)}"
    )


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int], Callable[[int], None]]]:
    """Drawn from the first stage on, so that a download's own bar and an early error stand alone."""
    bars = Progress(console=Console(stderr=True))

    def stage(name: str, total: int) -> Callable[[int], None]:
        bars.start()
        task = bars.add_task(name, total=total)
        return lambda amount: bars.advance(task, amount)

    try:
        yield stage
    finally:
        if bars.tasks:
            bars.stop()
