"""What the owner waits for: a warm home command, from request to complete tool call, against llama-server.

Both servers get the same commands over HTTP, in turn, and each has already answered another in the same house.
We get Home Assistant's request as it is. A small model would often talk instead of calling in llama-server, even with
`tool_choice` at `required`. So that gets the tools in its system text and a call's JSON schema as its grammar, which
is its shortest way to a call.
"""

import argparse
import json
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from benchmarks.isolation import SETTLE_SECONDS
from tests.support.mqtt import free_port, serving

CONTEXT = 8192
MAX_TOKENS = 96
PATIENCE_SECONDS = 1800
WARM_UP = "Turn on the kitchen light"
COMMANDS = (
    "Turn off the bedroom light",
    "Switch on the coffee maker",
    "Set the bathroom light to 40 percent",
    "Close the garage door",
    "Set the ceiling fan to 50 percent",
    "Turn the garden pump off",
    "Switch the desk plug on",
)


class Reply(NamedTuple):
    seconds: float
    calls: list[str]
    prompt_tokens: int
    tokens: int


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("request", type=Path, help="one of Home Assistant's, for its system text and tools")
    parser.add_argument("--server", default="llama-server", help="a native build, with any options of its own")
    parser.add_argument("--tool-choice", default="auto", help="ours; Home Assistant leaves it at auto")
    parser.add_argument("--commands", nargs="+", default=COMMANDS)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    recorded = json.loads(options.request.read_text())
    ratios = []
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(options.bundle, Path(folder), threads=options.threads, context=CONTEXT) as ours,
        llama_server(options.server, options.gguf, options.threads) as peer,
    ):
        for command in (WARM_UP, *options.commands):
            print(command)
            first, second = ask_ours(ours, recorded, command, options.tool_choice), ask_peer(peer, recorded, command)
            for name, reply in (("ours", first), ("llama-server", second)):
                counts = f"{reply.prompt_tokens} + {reply.tokens} tokens"
                print(f"  {name:13}{reply.seconds:7.2f} s, {counts}: {' '.join(reply.calls) or 'no call'}", flush=True)
            if command is not WARM_UP and first.calls and second.calls:
                ratios.append(second.seconds / first.seconds)
    if not ratios:
        raise SystemExit("no command got a complete call from both")
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"the call comes {median(ratios):.2f}x sooner ({spread}), over the {len(ratios)} commands that both answered")


@contextmanager
def llama_server(command: str, gguf: Path, threads: int) -> Iterator[int]:
    port = free_port()
    model = "--model", gguf, "--ctx-size", CONTEXT, "--threads", threads, "--parallel", 1, "--flash-attn", "on"
    arguments = [*shlex.split(command), *map(str, (*model, "--host", "127.0.0.1", "--port", port))]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(arguments, stdout=log, stderr=log) as process:
        try:
            while not is_ready(port):
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(f"llama-server ended:\n{log.read()[-2000:]}")
                time.sleep(0.5)
            yield port
        finally:
            process.terminate()


def is_ready(port: int) -> bool:
    try:
        with urlopen(f"http://127.0.0.1:{port}/health"):
            return True
    except URLError:
        return False


def ask_ours(port: int, recorded: dict, command: str, tool_choice: str) -> Reply:
    system = recorded["messages"][0]["content"]
    seconds, choice, usage = chat(port, system, command, tools=recorded["tools"], tool_choice=tool_choice)
    calls = [call["function"] for call in choice["message"].get("tool_calls") or ()]
    return Reply(seconds, [call["name"] + call["arguments"] for call in calls], *usage)


def ask_peer(port: int, recorded: dict, command: str) -> Reply:
    functions = [tool["function"] for tool in recorded["tools"]]
    system = recorded["messages"][0]["content"]
    system += f"\nAnswer with one call in JSON, on one line. Tools: {json.dumps(functions)}"
    fields = [{"name": {"const": each["name"]}, "arguments": each["parameters"]} for each in functions]
    schema = {"anyOf": [{"type": "object", "properties": each, "required": list(each)} for each in fields]}
    seconds, choice, usage = chat(port, system, command, json_schema=schema)
    is_complete = choice["finish_reason"] == "stop"
    return Reply(seconds, [" ".join(choice["message"]["content"].split())] if is_complete else [], *usage)


def chat(port: int, system: str, command: str, **fields: object) -> tuple[float, dict, tuple[int, int]]:
    """Seconds, the choice, and the tokens of prompt and answer."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": command}]
    body = json.dumps({"model": "any", "messages": messages, "temperature": 0, "max_tokens": MAX_TOKENS} | fields)
    request = Request(
        f"http://127.0.0.1:{port}/v1/chat/completions", body.encode(), {"Content-Type": "application/json"}
    )
    time.sleep(SETTLE_SECONDS)
    started = time.perf_counter()
    try:
        with urlopen(request, timeout=PATIENCE_SECONDS) as response:
            answer = json.load(response)
    except HTTPError as error:
        raise SystemExit(f"{error}: {error.read().decode():.500}") from error
    usage = answer["usage"]["prompt_tokens"], answer["usage"]["completion_tokens"]
    return time.perf_counter() - started, answer["choices"][0], usage


if __name__ == "__main__":
    main()
