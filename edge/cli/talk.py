"""`edgellm run` and `edgellm chat`"""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

import typer
from pydantic import TypeAdapter

from edge.api.answer import Answer
from edge.api.errors import RequestError
from edge.api.request import Request
from edge.cli import options
from edge.cli.store import open_model
from edge.cli.terminal import question, read_pictures, request_from, show, speed_line
from edge.runner.loading import load_runner
from edge.runner.runner import Runner
from edge.settings import load_settings


def run(
    command: typer.Context,
    model: options.Model,
    prompt: options.PromptText,
    image: options.Images = None,
    image_tokens: options.ImageTokens = None,
    system: options.System = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    min_p: options.MinP = None,
    repeat_penalty: options.RepeatPenalty = None,
    seed: options.Seed = None,
    stop: options.Stop = None,
    think: options.Think = False,
    threads: options.Threads = None,
    context: options.Context = None,
    device: options.Device = None,
    kv: options.Kv = None,
    as_json: options.AsJson = False,
) -> None:
    """Answer one prompt."""
    request = request_from(command, question(prompt), images=read_pictures(image))
    settings = load_settings(threads=threads, context=context, device=device, kv=kv, image_tokens=image_tokens)
    runner = load_runner(open_model(model, settings), settings, is_for_one_answer=True)
    if as_json:
        print(TypeAdapter(Answer).dump_json(runner.answer(request)).decode())
        return
    answer = _shown_answer(runner, request, threading.Event())
    print(flush=True)
    print(speed_line(answer.usage, answer.timing), file=sys.stderr)


def chat(
    command: typer.Context,
    model: options.Model,
    system: options.System = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    min_p: options.MinP = None,
    repeat_penalty: options.RepeatPenalty = None,
    seed: options.Seed = None,
    stop: options.Stop = None,
    think: options.Think = False,
    threads: options.Threads = None,
    context: options.Context = None,
    device: options.Device = None,
    kv: options.Kv = None,
) -> None:
    """Hold a conversation. Ctrl-C stops an answer, and Ctrl-D leaves."""
    request_from(command, "check the options before the model loads")
    settings = load_settings(threads=threads, context=context, device=device, kv=kv)
    runner = load_runner(open_model(model, settings), settings)
    for line in _lines():
        try:
            answer = _interruptible_answer(runner, request_from(command, line, conversation="chat"))
        except RequestError as error:
            print("error:", error, file=sys.stderr)
            continue
        print(flush=True)
        if answer.rolled:
            print("(the oldest turns have left the context)", file=sys.stderr)


def _lines() -> Iterator[str]:
    is_terminal = sys.stdin.isatty()
    if is_terminal:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (importing it gives `input` line editing)
    with contextlib.suppress(EOFError):
        while True:
            if line := input("> " if is_terminal else "").strip():
                yield line


def _shown_answer(runner: Runner, request: Request, interrupted: threading.Event) -> Answer:
    run = runner.start(request)
    while not (run.is_finished or interrupted.is_set()):
        for piece in runner.step(run).pieces:
            show(*piece)
    return runner.finish(run)


def _interruptible_answer(runner: Runner, request: Request) -> Answer:
    interrupted = threading.Event()
    previous = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        return _shown_answer(runner, request, interrupted)
    finally:
        signal.signal(signal.SIGINT, previous)
