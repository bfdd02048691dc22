"""Tokens evaluated and time to the first token for Home Assistant's requests, against llama.cpp."""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.contenders.contender import Setup
from benchmarks.isolation import Isolated
from edge.api.request import Request
from edge.text.prompt import PromptBuilder
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle

NEW_ROOMS = ("Bedroom", "Garage", "Living Room")


def read_request(folder: Path, name: str, old: str = "", new: str = "") -> Request:
    fields = json.loads((folder / f"request_{name}.json").read_text().replace(old, new))
    return Request(messages=fields["messages"], tools=fields["tools"], max_tokens=1, temperature=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("requests", type=Path, help="the folder of Home Assistant's requests")
    options = parser.parse_args()
    bundle = open_bundle(options.bundle)
    as_written = PromptBuilder(Tokenizer(bundle.vocabulary()), bundle.chat_template())

    def in_room(room: str) -> Request:
        return read_request(options.requests, "satellite_kitchen", "in area Kitchen and", f"in area {room} and")

    def show(title: str, runtime: Isolated, request: Request) -> float:
        is_peer = runtime.name == "llamacpp"
        tokens = as_written.build(request.messages, request.tools or ()).tokens if is_peer else None
        evaluated, seconds = runtime.call("first_token", tokens or request)
        print(f"{runtime.name:9}{title:32}{evaluated:6} tokens {seconds:7.2f} s", flush=True)
        return seconds

    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(options.gguf, options.bundle, threads=2, context=4096, state_dir=Path(folder))
        with Isolated("engine", setup) as ours, Isolated("llamacpp", setup) as peer:
            for name in ("1", "1", "1_toolresult", "2"):
                show(f"request_{name}", ours, read_request(options.requests, name))
            for runtime in (ours, peer):
                show("kitchen", runtime, in_room("Kitchen"))
            times = [[show(f"new room: {room}", each, in_room(room)) for each in (ours, peer)] for room in NEW_ROOMS]
            show("an AI Task", ours, read_request(options.requests, "ai_task"))
            show("kitchen, after it", ours, in_room("Kitchen"))
            ours.call("stop")
        with Isolated("engine", setup) as restarted:
            show("a new room, after a restart", restarted, in_room("Attic"))
            show("request_2, after it", restarted, read_request(options.requests, "2"))
    print(f"a new room's first token comes {median(theirs / mine for mine, theirs in times):.0f}x sooner")


if __name__ == "__main__":
    main()
