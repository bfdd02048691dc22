"""What a bundle's draft head costs, and what it gains at a scripted acceptance rate. Those gains are simulated.

It is for random weights, whose drafts are never right: `benchmarks.random_model` has gemma-4-E2B-assistant and
qwen3.5-2B-mtp. The drafter runs in full, and its token is then replaced by the right one or a wrong one.
"""

import argparse
from pathlib import Path

from benchmarks.backends.backend import Setup
from benchmarks.isolation import Isolated
from benchmarks.speed import compare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("bundle", type=Path, help="with a drafter")
    parser.add_argument("--acceptance", type=float, default=0.7)
    parser.add_argument("--generate", type=int, default=48, help="tokens in a round")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    setup, count = Setup(options.gguf, options.bundle, options.threads, context=4096), options.generate
    with Isolated("scripted", setup) as ours, Isolated("llamacpp", setup) as peer:
        calls = [(ours, "drafted", count, options.acceptance), (peer, "decode", count // 2, 0)]
        compare(f"at {options.acceptance:.0%} accepted, against llama.cpp without drafts", calls, options.rounds)
        print(ours.call("costs", count // 2))
        print(f"always wrong, from the start: {ours.call('always_wrong', count * options.rounds):.3f} of the speed")


if __name__ == "__main__":
    main()
