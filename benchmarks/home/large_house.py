"""What a house of 500 entities adds to a warm request outside the model, and the tokens that a command evaluates."""

import argparse
import itertools
import json
import time
from pathlib import Path
from statistics import median

from benchmarks.home.command_sets import with_entities
from edge.api.request import Request
from edge.runner.loading import load_runner
from edge.settings import load_settings
from npu.bundle.reader import open_bundle

ROOMS = ("Kitchen", "Hall", "Study", "Lounge", "Bedroom", "Bathroom", "Gallery", "Workshop", "Library", "Porch")
WINGS = ("North", "South", "East", "West", "Guest")
THINGS = {
    **dict.fromkeys(("Ceiling", "Lamp", "Spots"), "light"),
    **{"Plug": "switch", "Fan": "fan", "Blind": "cover", "Door": "lock", "Heating": "climate"},
    **{"Temperature": "sensor", "Motion": "binary_sensor"},
}
COMMANDS = (
    "Turn on the north study lamp",
    "Switch off the lights in the guest bedroom",
    "Set the west lounge spots to 30 percent",
    "Close the blind in the east library",
    "Lock the south porch door",
    "Turn on the sauna",
    "Is the north hall door locked?",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="of a model that was trained for 16,384 tokens")
    parser.add_argument("request", type=Path, help="one that Home Assistant sent")
    options = parser.parse_args()
    recorded, bundle = json.loads(options.request.read_text()), open_bundle(options.bundle)
    entities = [
        f"{wing} {room} {thing} | {domain} | {wing} {room}"
        for wing, room, (thing, domain) in itertools.product(WINGS, ROOMS, THINGS.items())
    ]
    system = with_entities(recorded["messages"][0]["content"], entities)
    runner = load_runner(bundle, load_settings(context=16_384))
    engine = runner.engine
    run, in_model = engine.executor.run, []

    def timed_run(batch):
        started = time.thread_time()
        logits = run(batch)
        in_model.append((len(batch.tokens), time.thread_time() - started))
        return logits

    engine.executor.run = timed_run
    added, counts = [], []
    for text in ("Get the east hall lamp going", *COMMANDS):  # the first prefills the house
        request = Request(system=system, prompt=text, tools=recorded["tools"], temperature=0)
        in_model.clear()
        started = time.thread_time()
        answer = runner.answer(request)
        added.append(1e3 * (time.thread_time() - started - sum(seconds for _, seconds in in_model)))
        counts.append(sum(tokens for tokens, _ in in_model))
        outcome = [f"{call.function.name} {call.function.arguments}" for call in answer.tool_calls] or answer.text
        print(f"{added[-1]:6.0f} ms {counts[-1]:6} tokens  {text} -> {outcome}", flush=True)
    print(f"{len(entities)} entities add {median(added[1:]):.0f} ms to a warm request (at most {max(added[1:]):.0f})")
    print(f"a warm command evaluates {median(counts[1:])} tokens (at most {max(counts[1:])})")


if __name__ == "__main__":
    main()
