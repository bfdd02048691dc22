"""The serving daemon's peak memory, after Home Assistant's commands and at its fullest, against `edgellm plan`."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.reuse import read_fields
from benchmarks.served import served
from tests.support.command import output

CHARACTERS_A_TOKEN = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="with random weights, so that an answer never ends by itself")
    parser.add_argument("requests", type=Path, help="the folder of Home Assistant's requests")
    parser.add_argument("--context", type=int, default=4096)
    options = parser.parse_args()
    plan, text = (
        json.loads(output("plan", options.bundle, "--context", options.context, "--json")),
        "".join(topics.values()),
    )
    with served(options.bundle, context=options.context) as daemon, ThreadPoolExecutor(1) as thread:
        for name in ("1", "1_toolresult", "2", "satellite_kitchen", "satellite_bedroom"):
            daemon.complete(**read_fields(options.requests, name), max_tokens=8)
        print(f"after commands: {daemon.peak_bytes / 1e9:.2f} GB; the plan's least is {plan['least_bytes'] / 1e9:.2f}")
        # A prefix that nearly fills the context, an answer that rolls, and a command that suspends it.
        system = {"role": "system", "content": text[: options.context * CHARACTERS_A_TOKEN * 7 // 8]}
        messages = [system, {"role": "user", "content": "Go on."}]
        while (room := options.context - daemon.complete(messages, max_tokens=1).prompt_tokens) > 80:
            system["content"] = text[: len(system["content"]) + (room - 40) * 2]
        story = thread.submit(daemon.complete, messages, max_tokens=room + 100)
        while not story.done():
            daemon.complete(**read_fields(options.requests, "1"), max_tokens=1, priority="interactive")
            wait([story], timeout=1)
        story.result()
        peak = daemon.peak_bytes
    print(f"at its fullest: {peak / 1e9:.2f} GB; the plan's total is {plan['total_bytes'] / 1e9:.2f}")


if __name__ == "__main__":
    main()
