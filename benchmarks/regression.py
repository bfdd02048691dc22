"""The daemon's prefill, decode and reuse against those of another checkout, in alternating requests."""

import argparse
import itertools
import time
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

from benchmarks.isolation import SETTLE_SECONDS
from benchmarks.reuse import read_fields
from benchmarks.served import served

PROMPT_CHARACTERS = 2200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="one that both can open")
    parser.add_argument("requests", type=Path, help="the folder of Home Assistant's requests")
    parser.add_argument("checkout", type=Path, help="with its kernels built")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    text = "".join(topics.values())

    def command(room: int) -> dict:
        return read_fields(options.requests, "satellite_kitchen", "in area Kitchen and", f"in area Room {room} and")

    works = {
        "prefill": lambda n: {"messages": text[n * PROMPT_CHARACTERS :][:PROMPT_CHARACTERS], "max_tokens": 1},
        "decode": lambda n: {"messages": "Go on.", "max_tokens": 32, "seed": n},
        "a command again": lambda n: command(0) | {"max_tokens": 1},
        "a new room": lambda n: command(n + 1) | {"max_tokens": 1},
    }
    settings = {"context": 4096, "draft": False, "home": "off"}  # the same tokens and steps on both sides
    with served(options.bundle, **settings) as ours, served(options.bundle, options.checkout, **settings) as other:
        for title, work in works.items():
            seconds = {ours: [], other: []}
            for index, daemon in itertools.product(range(options.rounds + 1), seconds):
                time.sleep(SETTLE_SECONDS)
                seconds[daemon].append(daemon.complete(**work(index)).seconds)
            mine, theirs = seconds[ours][1:], seconds[other][1:]
            ratios = [b / a for a, b in zip(mine, theirs, strict=True)]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"{title}: {median(mine):.3f} / {median(theirs):.3f} s, {median(ratios):.2f}x the speed ({spread})")


if __name__ == "__main__":
    main()
