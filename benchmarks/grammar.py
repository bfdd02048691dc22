"""What a grammar adds to a decode step, in forced calls of Home Assistant's tools."""

import argparse
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from benchmarks.reuse import read_request
from edge.api.errors import UnfinishedCall
from edge.api.request import Request
from edge.engine.sampler import Sampler
from edge.runner.loading import load_runner
from edge.settings import load_settings
from edge.text.grammar.constraint import Constraint
from npu.bundle.reader import open_bundle

seconds, calls = Counter(), Counter()


def timed(owner: object, name: str) -> None:
    method = getattr(owner, name)

    def wrapper(*arguments: object) -> object:
        started = time.perf_counter()
        result = method(*arguments)
        seconds[name] += time.perf_counter() - started
        calls[name] += 1
        return result

    setattr(owner, name, wrapper)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("requests", type=Path, help="the folder of Home Assistant's requests")
    options = parser.parse_args()
    runner = load_runner(open_bundle(options.bundle), load_settings(threads=2, draft=False))
    house = read_request(options.requests, "1")
    for owner, name in [(Constraint, "allowed"), (Constraint, "forced"), (Constraint, "take"), (Sampler, "sample")]:
        timed(owner, name)

    def decode(choice: str) -> float:
        seconds.clear()
        calls.clear()
        total = 0.0
        for seed in range(6):
            request = Request(messages=house.messages, tools=house.tools, tool_choice=choice, max_tokens=30, seed=seed)
            with suppress(UnfinishedCall):
                total += runner.answer(request).timing.decode_s
        return total

    step = decode("auto") / calls["sample"]
    decode("required")
    masking = (seconds.total() - seconds["sample"]) / calls["sample"]
    print(f"the grammar takes {1e3 * masking:.2f} ms a token, {masking / step:.1%} of a step of {1e3 * step:.0f} ms")


if __name__ == "__main__":
    main()
