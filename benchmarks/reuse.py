"""Tokens evaluated and time to the first token for Home Assistant's requests, against llama.cpp."""

import argparse
import json
import tempfile
from contextlib import nullcontext
from pathlib import Path
from statistics import median

from benchmarks.backends.backend import Setup
from benchmarks.isolation import Isolated
from edge.api.request import Request
from edge.settings import load_settings
from edge.text.prompt import PromptBuilder
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle

NEW_ROOMS = ("Bedroom", "Garage", "Living Room", "Study", "Cellar")


def read_fields(folder: Path, name: str, old: str = "", new: str = "") -> dict:
    fields = json.loads((folder / f"request_{name}.json").read_text().replace(old, new))
    return {"messages": fields["messages"], "tools": fields["tools"]}


def read_request(folder: Path, name: str, old: str = "", new: str = "") -> Request:
    return Request(**read_fields(folder, name, old, new), max_tokens=1, temperature=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("requests", type=Path, help="the folder of Home Assistant's requests")
    parser.add_argument("--alone", action="store_true", help="without llama.cpp")
    options = parser.parse_args()
    bundle = open_bundle(options.bundle)
    tokenizer, template = Tokenizer(bundle.vocabulary()), bundle.chat_template()
    orders = {
        "reordered as ours": PromptBuilder(tokenizer, template, load_settings(environment={}).volatile_lines),
        "as written": PromptBuilder(tokenizer, template),
    }

    def in_room(room: str) -> Request:
        return read_request(options.requests, "satellite_kitchen", "in area Kitchen and", f"in area {room} and")

    def show(title: str, runtime: Isolated, request: Request, order: PromptBuilder | None = None) -> float:
        tokens = order and order.build(request.messages, request.tools or ()).tokens
        evaluated, seconds = runtime.call("first_token", tokens or request)
        print(f"{runtime.name:9}{title:32}{evaluated:6} tokens {seconds:7.2f} s", flush=True)
        return seconds

    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(options.gguf, options.bundle, threads=2, context=4096, state_dir=Path(folder))
        with (
            Isolated("engine", setup) as ours,
            nullcontext() if options.alone else Isolated("llamacpp", setup) as peer,
        ):
            for name in ("1", "1", "1_toolresult", "2"):
                show(f"request_{name}", ours, read_request(options.requests, name))
            show("kitchen", ours, in_room("Kitchen"))
            ratios = {}
            if options.alone:
                show("new room", ours, in_room(NEW_ROOMS[0]))
            else:
                for name, order in orders.items():
                    show(f"kitchen, {name}", peer, in_room("Kitchen"), order)
                    rooms = [in_room(f"{room} {len(ratios)}") for room in NEW_ROOMS[: 1 if ratios else None]]
                    ratios[name] = [
                        show(f"new room, {name}", peer, room, order) / show("new room", ours, room) for room in rooms
                    ]
            show("an AI Task", ours, read_request(options.requests, "ai_task"))
            show("kitchen, after it", ours, in_room("Kitchen"))
            ours.call("stop")
        with Isolated("engine", setup) as restarted:
            show("a new room, after a restart", restarted, in_room("Attic"))
            show("request_2, after it", restarted, read_request(options.requests, "2"))
    for name, each in ratios.items():
        print(f"a new room's first token comes {median(each):.1f}x sooner than llama.cpp's, with its prompt {name}")


if __name__ == "__main__":
    main()
