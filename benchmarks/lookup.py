"""How the prefix cache's look-up time and memory grow with the prompt."""

import argparse
import timeit
from pathlib import Path

import numpy as np

from edge.engine.live_context import LiveContext
from edge.text.prompt import Prompt
from npu.bundle.reader import open_bundle
from npu.executor import Batch, ExecutorOptions
from npu.targets import open_executor

USUAL_TOKENS, TURN_TOKENS = 2800, 280


class Idle:
    """Moves the real cache's positions and computes nothing, since only the prefix cache is timed."""

    least_batch = 16

    def __init__(self, bundle: Path, context: int) -> None:
        self.memory = open_executor(open_bundle(bundle), ExecutorOptions(context=context)).memory

    def run(self, batch: Batch) -> None:
        self.memory.extend(len(batch.tokens))


def measure(bundle: Path, length: int) -> tuple[float, int]:
    """A long conversation, fetched from the prefix cache into an empty cache."""
    context = LiveContext(Idle(bundle, length + 1), cache_bytes=10**10)
    starts = list(range(TURN_TOKENS, length, TURN_TOKENS))
    prompt = Prompt(
        np.random.default_rng(0).integers(0, 1000, length).tolist(), starts, list(range(len(starts))), starts[0]
    )
    prefill = context.begin(prompt, None)
    while chunk := context.next_chunk(prompt.tokens, prefill, length):
        context.evaluate(chunk)
        context.follow(prefill)

    def look_up() -> None:
        context.reset()
        if context.begin(prompt, None).plan.cached != length - 1:
            raise RuntimeError("the prompt was not reused")

    return min(timeit.repeat(look_up, number=1, repeat=9)), context.cache.nbytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    usual, tenfold = (measure(parser.parse_args().bundle, factor * USUAL_TOKENS) for factor in (1, 10))
    print(f"look-up and restore: {1e3 * usual[0]:.0f} and {1e3 * tenfold[0]:.0f} ms, {tenfold[0] / usual[0]:.1f}x")
    print(f"memory: {usual[1] / 1e6:.0f} and {tenfold[1] / 1e6:.0f} MB, {tenfold[1] / usual[1]:.1f}x")


if __name__ == "__main__":
    main()
