"""What a model's own drafter costs when it is always wrong, and the acceptance rate at which it breaks even.

It needs random weights, with which no guess is right: `benchmarks.random_model` has gemma-4-E2B-assistant and
qwen3.5-2B-mtp.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from edge.api.request import Request
from edge.engine.engine import Engine
from edge.engine.loading import load_executor
from edge.engine.options import EngineOptions
from edge.engine.own_drafts import DraftCosts
from edge.runner.runner import Runner
from edge.settings import load_settings
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle
from npu.executor import Batch, Executor

TURN = 8  # tokens that each engine decodes before the other's turn


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def measured_costs(executor: Executor, rounds: int) -> DraftCosts:
    assert executor.drafter
    memory, samples = executor.cache, []
    for _ in range(rounds):
        two, one = seconds(executor.run, Batch([9, 9], [0, 1])), seconds(executor.run, Batch([9], [0]))
        guess = seconds(executor.drafter.guess, 9, lambda logits: None)
        samples.append((guess / one, two / one - 1, seconds(lambda: memory.restore(memory.checkpoint())) / one))
    guess, extra_token, checkpoint = map(median, zip(*samples, strict=True))
    return DraftCosts(guess, extra_token, None if memory.rollback else checkpoint)


def report(title: str, costs: DraftCosts) -> None:
    odds, checkpoint = costs.break_even(), costs.checkpoint or 0
    shares = (
        f"a guess {costs.guess:.2f} of a step, a further token {costs.extra_token:.2f}, a checkpoint {checkpoint:.2f}"
    )
    print(f"{title}: {shares}; " + ("it never pays" if odds is None else f"it breaks even at {odds:.0%} accepted"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plain", type=Path, help="a bundle without a drafter")
    parser.add_argument("drafted", type=Path, help="the same model with one")
    parser.add_argument("--turns", type=int, default=24, help=f"of {TURN} tokens")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    engines = []
    for path, drafts in [(options.plain, False), (options.drafted, True)]:
        bundle = open_bundle(path)
        executor = load_executor(bundle, load_settings(threads=options.threads))
        engines.append(
            Engine(executor, Tokenizer(bundle.vocabulary()), bundle.chat_template(), EngineOptions(drafts=drafts))
        )
    if (record := engines[1].track_record) is None:
        parser.error(f"{options.drafted} has no drafter that could pay")
    request = Request(prompt="Tell a story.", max_tokens=TURN * options.turns + 16, temperature=2, seed=1)
    runners = [Runner(engine) for engine in engines]
    runs, times = [runner.start(request) for runner in runners], [0.0, 0.0]
    for turn in range(options.turns + 1):  # the first is the prefill
        for index, (runner, run) in enumerate(zip(runners, runs, strict=True)):
            while run.sequences[0].generated <= turn * TURN:
                if run.is_finished:
                    parser.error("the answer ended early; give fewer --turns")
                times[index] += seconds(runner.step, run) * (turn > 0)
    accepted = runners[1].finish(runs[1]).usage.drafted_tokens
    print(f"always wrong: {times[0] / times[1]:.3f}x over the first {TURN * options.turns} tokens, {accepted} drafted")
    report("measured", measured_costs(engines[1].executor, max(1, options.turns // 2)))
    report("as the engine assumes", record.costs)


if __name__ == "__main__":
    main()
