"""Decode speed with drafting against without, for an answer that copies and for free prose. It needs a real model.

With a llama-server, it also compares that with and without the same draft model.
"""

import argparse
import shlex
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.command import MAX_TOKENS, chat, llama_server
from benchmarks.isolation import SETTLE_SECONDS
from edge.api.request import Request
from edge.engine.engine import Engine
from edge.engine.loading import load_executor
from edge.engine.options import EngineOptions
from edge.engine.speculation.ngrams import EarlierAnswers
from edge.runner.runner import Runner
from edge.settings import load_settings
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle

NOTE = (
    "The boiler in the cellar was serviced on Monday, and the engineer replaced a worn valve. The kitchen window does "
    "not close properly when it rains. The spare key hangs behind the blue coat in the hall. The bins go out on "
    "Thursday evening, and glass is collected every second week. The cat is fed at seven and again at six."
)
PROSE = ("Tell a short story about a lighthouse.", "Why is the sky blue?", "How can I save energy at home?")
SERVER_DRAFTS = "--spec-type draft-simple --spec-draft-n-max 3 --threads-draft 2"
CASES = {
    "copying": ([f"Repeat this note exactly:\n\n{NOTE}"], 0),
    "prose": (PROSE, 0),
    "sampled": (PROSE, 0.7),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--server", help="the command that starts llama-server")
    parser.add_argument("--ggufs", type=Path, nargs=2, metavar=("MODEL", "DRAFTER"), help="for the server")
    options = parser.parse_args()
    bundle = open_bundle(options.bundle)
    tokenizer, executor = Tokenizer(bundle.vocabulary()), load_executor(bundle, load_settings(threads=2))
    runners = [
        Runner(Engine(executor, tokenizer, bundle.chat_template(), EngineOptions(drafts=drafts)))
        for drafts in (True, False)
    ]
    with ExitStack() as stack:
        ports = []
        if options.server:
            drafting = f"{options.server} {SERVER_DRAFTS} --model-draft {shlex.quote(str(options.ggufs[1]))}"
            ports = [
                stack.enter_context(llama_server(each, options.ggufs[0], 2)) for each in (drafting, options.server)
            ]
        for case in options.cases:
            prompts, temperature = CASES[case]
            requests = [
                Request(prompt=prompts[seed % len(prompts)], max_tokens=MAX_TOKENS, temperature=temperature, seed=seed)
                for seed in range(options.rounds)
            ]
            speeds = [ours(runners, request) + theirs([] if temperature else ports, request) for request in requests]
            for name, first, second in [("ours", 0, 1), ("llama.cpp's", 2, 3), ("both drafting", 0, 2)][
                : len(speeds[0]) - 1
            ]:
                ratios = [each[first] / each[second] for each in speeds]
                rates = " / ".join(f"{median(each[side] for each in speeds):.1f}" for side in (first, second))
                print(f"{case}, {name}: {rates} tok/s, {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")
    stats = runners[0].engine.speculator.stats
    steps = ", ".join(f"{stats.steps.of(size):.2f}" for size in range(2, 9))
    print(f"a draft costs {stats.draft_cost:.2f}, steps of 2 to 8 cost {steps}; {stats.acceptance_rate:.0%} accepted")


def ours(runners: list[Runner], request: Request) -> list[float]:
    answers = []
    for runner in runners:
        runner.engine.live.reset()  # they share an executor
        runner.engine.speculator._earlier_answers = EarlierAnswers()  # or it would draft from the last round
        answers.append(runner.answer(request))
    if answers[0].text != answers[1].text:
        raise SystemExit("the answers differ")
    return [answer.timing.decode_tokens_per_s for answer in answers]


def theirs(ports: list[int], request: Request) -> list[float]:
    """It is always greedy."""
    speeds = []
    for port in ports:
        speeds.append(chat(port, [{"role": "user", "content": request.prompt}], [])["timings"]["predicted_per_second"])
        time.sleep(SETTLE_SECONDS)
    return speeds


if __name__ == "__main__":
    main()
