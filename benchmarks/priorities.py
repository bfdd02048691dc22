"""How much longer a short request takes during a long answer than alone, and whether the long answer changes."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.reuse import read_fields
from benchmarks.served import served

STORY = "Tell a very long story about a lighthouse."
GAP_SECONDS = 2.5  # the long answer has run for more than 2 s before each command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="with random weights, so that the answer never ends by itself")
    parser.add_argument("requests", type=Path, help="the folder of Home Assistant's requests")
    parser.add_argument("--tokens", type=int, default=1500)
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    command = read_fields(options.requests, "1") | {"max_tokens": 12}
    with served(options.bundle, context=4096, home="off") as daemon, ThreadPoolExecutor(1) as thread:
        alone = median([daemon.complete(**command).seconds for _ in range(options.rounds + 2)][2:])
        story = thread.submit(daemon.complete, STORY, max_tokens=options.tokens)
        for priority in ("interactive", "normal"):
            delays = []
            for _ in range(options.rounds):
                time.sleep(GAP_SECONDS)
                delays.append(daemon.complete(**command, priority=priority).seconds - alone)
            if story.done():
                raise RuntimeError("the long answer ended too soon; raise --tokens")
            print(f"{priority}: {alone:.2f} s alone, and {median(delays):.2f} s longer (at most {max(delays):.2f})")
        passed, undisturbed = story.result(), daemon.complete(STORY, max_tokens=options.tokens)
    verdict = "unchanged" if passed.text == undisturbed.text else "CHANGED"
    print(f"the answer of {passed.completion_tokens} tokens is {verdict}")


if __name__ == "__main__":
    main()
