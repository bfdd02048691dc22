"""Prompt speed, decode speed and peak memory of a bundle and of a peer on its GGUF, in alternating runs."""

import argparse
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

from benchmarks.backends.backend import Setup
from benchmarks.isolation import Isolated

STEPS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--peer", choices=["llamacpp", "genai", "memory"], help="default: ourselves at depth 0")
    parser.add_argument("--against", type=Path, metavar="BUNDLE", help="another bundle of ours, in place of a peer")
    parser.add_argument("--prompt", type=int, nargs="*", default=[512])
    parser.add_argument("--steps", type=int, nargs="*", default=[], help="sizes of steps to compare with a step of 1")
    parser.add_argument("--device", help="ours; for the cpu target, an instruction set such as avx2")
    parser.add_argument("--generate", type=int, default=32)
    parser.add_argument("--depths", type=int, nargs="*", default=[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--head", choices=["auto", "full", "shortlist"], default="auto", help="ours")
    parser.add_argument(
        "--neighbour", action="store_true", help="decode again, beside a process that keeps one core busy"
    )
    options = parser.parse_args()
    if options.peer == "memory":
        options.prompt = []
    context = max(4096, *options.prompt, max(options.depths, default=0) + options.generate)
    setup = Setup(options.gguf, options.bundle, options.threads, context, device=options.device, head=options.head)
    with ExitStack() as stack:
        ours = stack.enter_context(Isolated("ours", setup))
        for size in options.steps:
            calls = [(ours, "steps", STEPS, 1), (ours, "steps", STEPS, size)]
            compare(f"a step of 1 token against one of {size}", calls, options.rounds, unit="steps/s")
        other = stack.enter_context(
            Isolated(options.peer or "ours", replace(setup, bundle=options.against or setup.bundle))
        )
        if not (options.peer or options.against):
            for depth in options.depths:
                calls = [(ours, "decode", options.generate, depth), (other, "decode", options.generate, 0)]
                compare(f"decode at depth {depth} against depth 0", calls, options.rounds)
            return
        if options.peer == "llamacpp":
            print(f"llama.cpp has {other.call('features')}")

        def against_peer(title: str, *call: object) -> float:
            return compare(f"{title} against {other.name}", [(ours, *call), (other, *call)], options.rounds)

        ratios = {count: against_peer(f"prompt of {count}", "prompt", count) for count in options.prompt}
        for count in options.prompt[1:]:
            shortest = options.prompt[0]
            print(f"the ratio at {count} is {ratios[count] / ratios[shortest]:.0%} of that at {shortest}")
        for depth in options.depths:
            against_peer(f"decode at depth {depth}", "decode", options.generate, depth)
        print(f"peak memory: {ours.peak_bytes() / 1e9:.2f} / {other.peak_bytes() / 1e9:.2f} GB")
        if options.neighbour:
            neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(neighbour.kill)
            against_peer("decode beside a busy neighbour", "decode", options.generate, 0)


def compare(title: str, calls: list[tuple], rounds: int, unit: str = "tok/s") -> float:
    """The first round warms up. The ratio is taken within each round, since a shared machine's speed drifts."""
    speeds = [[runtime.call(*call) for runtime, *call in calls] for _ in range(rounds + 1)][1:]
    ratios = [first / second for first, second in speeds]
    first, second = (f"{median(each):.1f} ({min(each):.1f} to {max(each):.1f})" for each in zip(*speeds, strict=True))
    print(
        f"{title}: {first} / {second} {unit}, {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        flush=True,
    )
    return median(ratios)


if __name__ == "__main__":
    main()
