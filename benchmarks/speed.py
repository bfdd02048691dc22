"""Prompt speed, decode speed and peak memory of a bundle and of a peer on its GGUF, in alternating runs."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.contenders.contender import Setup
from benchmarks.isolation import Isolated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--peer", choices=["llamacpp", "genai", "memory"], help="default: ourselves at depth 0")
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--generate", type=int, default=32)
    parser.add_argument("--depths", type=int, nargs="+", default=[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    if options.peer == "memory":
        options.prompt = 0
    context = max(4096, options.prompt, max(options.depths) + options.generate)
    setup = Setup(options.gguf, options.bundle, options.threads, context)
    with ExitStack() as stack:
        ours = stack.enter_context(Isolated("ours", setup))
        other = stack.enter_context(Isolated(options.peer or "ours", setup))
        if not options.peer:
            for depth in options.depths:
                calls = [(ours, "decode", options.generate, depth), (other, "decode", options.generate, 0)]
                compare(f"decode at depth {depth} against depth 0", calls, options.rounds)
            return
        works = {f"prompt of {options.prompt}": ("prompt", options.prompt)} if options.prompt else {}
        works |= {f"decode at depth {depth}": ("decode", options.generate, depth) for depth in options.depths}
        for title, call in works.items():
            compare(f"{title} against {other.name}", [(ours, *call), (other, *call)], options.rounds)
        print(f"peak memory: {ours.peak_bytes() / 1e9:.2f} / {other.peak_bytes() / 1e9:.2f} GB")


def compare(title: str, calls: list[tuple], rounds: int) -> None:
    """The first round warms up. The ratio is taken within each round, since a shared machine's speed drifts."""
    speeds = [[runtime.call(*call) for runtime, *call in calls] for _ in range(rounds + 1)][1:]
    ratios = [first / second for first, second in speeds]
    first, second = (median(column) for column in zip(*speeds, strict=True))
    print(
        f"{title}: {first:.1f} / {second:.1f} tok/s, {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        flush=True,
    )


if __name__ == "__main__":
    main()
