"""What the owner waits for: from a warm home command to the spoken reply, over both round trips, against llama-server.

Both servers get Home Assistant's request as it is, in turn, and each has already answered another in the same house.
Any call is told that it worked. A command counts only if both made a call and then spoke.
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
MAX_TOKENS, MAX_ROUNDS = 96, 3
PATIENCE_SECONDS = 1800
WARM_UP = "Get the kitchen light going"
COMMANDS = {
    "plain": (
        "Turn off the bedroom light",
        "Switch on the coffee maker",
        "Set the bathroom light to 40 percent",
        "Close the garage door",
        "Set the ceiling fan to 50 percent",
        "Turn the garden pump off",
        "Switch the desk plug on",
    ),
    "loose": (
        "Kill the light in the bedroom, would you",
        "Fire up the coffee maker",
        "I'd like the bathroom light down at forty percent or so",
        "The garage door can be shut now",
        "Let's have the ceiling fan running at 50 percent",
        "Cut the garden pump",
        "Power up that desk plug",
    ),
}
DONE = {"data": {"speech": {}, "response_type": "action_done", "data": {"success": [], "failed": []}}, "error": False}


class Reply(NamedTuple):
    seconds: float
    calls: list[str]
    text: str
    prefilled: int
    scored: int
    decoded: int


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("request", type=Path, help="one of Home Assistant's, for its system text and tools")
    parser.add_argument("--server", default="llama-server", help="a native build, with any options of its own")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    recorded = json.loads(options.request.read_text())
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(options.bundle, Path(folder), threads=options.threads, context=CONTEXT) as ours,
        llama_server(options.server, options.gguf, options.threads) as peer,
    ):
        for port in (ours, peer):
            converse(port, recorded, WARM_UP)
        for kind, commands in COMMANDS.items():
            pairs = [[converse(port, recorded, command) for port in (ours, peer)] for command in commands]
            for command, pair in zip(commands, pairs, strict=True):
                print(command, *(f"  {each.seconds:6.3f} s {each.calls} {each.text!r}" for each in pair), sep="\n")
            if not (pairs := [pair for pair in pairs if all(each.calls and each.text for each in pair)]):
                raise SystemExit(f"no {kind} command got a call and a reply from both")
            for name, replies in zip(("ours", "llama-server"), zip(*pairs, strict=True), strict=True):
                seconds, _, _, *tokens = zip(*replies, strict=True)
                counts = "{} prefilled, {} scored, {} decoded".format(*map(median, tokens))
                print(f"{kind}, {name}: {median(seconds):.3f} s; {counts}")
            ratios = [second.seconds / first.seconds for first, second in pairs]
            print(f"{kind}: {median(ratios):.1f}x sooner ({min(ratios):.1f} to {max(ratios):.1f}), over {len(ratios)}")


@contextmanager
def llama_server(command: str, gguf: Path, threads: int) -> Iterator[int]:
    port = free_port()
    model = (
        "--model",
        gguf,
        "--ctx-size",
        CONTEXT,
        "--threads",
        threads,
        "--parallel",
        1,
        "--flash-attn",
        "on",
        "--jinja",
    )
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


def converse(port: int, recorded: dict, command: str) -> Reply:
    messages = [recorded["messages"][0], {"role": "user", "content": command}]
    calls, prefilled, scored, decoded = [], 0, 0, 0
    time.sleep(SETTLE_SECONDS)
    started = time.perf_counter()
    for _ in range(MAX_ROUNDS):
        answer = chat(port, messages, recorded["tools"])
        message, usage = answer["choices"][0]["message"], answer["usage"]
        prefilled += usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
        scored, decoded = scored + usage.get("weighed_tokens", 0), decoded + usage["completion_tokens"]
        if not (made := message.get("tool_calls")):
            break
        calls += [call["function"]["name"] + call["function"]["arguments"] for call in made]
        messages += [
            message,
            *({"role": "tool", "tool_call_id": each["id"], "content": json.dumps(DONE)} for each in made),
        ]
    return Reply(time.perf_counter() - started, calls, message.get("content") or "", prefilled, scored, decoded)


def chat(port: int, messages: list[dict], tools: list[dict]) -> dict:
    body = {"model": "any", "messages": messages, "tools": tools, "temperature": 0, "max_tokens": MAX_TOKENS}
    headers = {"Content-Type": "application/json"}
    request = Request(f"http://127.0.0.1:{port}/v1/chat/completions", json.dumps(body).encode(), headers)
    try:
        with urlopen(request, timeout=PATIENCE_SECONDS) as response:
            return json.load(response)
    except HTTPError as error:
        raise SystemExit(f"{error}: {error.read().decode():.500}") from error


if __name__ == "__main__":
    main()
