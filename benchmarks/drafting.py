"""Decode speed with drafting against without, for an answer that copies and for free prose. It needs a real model."""

import argparse
from pathlib import Path
from statistics import median

from edge.api.request import Request
from edge.engine.engine import Engine
from edge.engine.loading import load_executor
from edge.engine.options import EngineOptions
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--rounds", type=int, default=12)
    options = parser.parse_args()
    bundle = open_bundle(options.bundle)
    tokenizer, executor = Tokenizer(bundle.vocabulary()), load_executor(bundle, load_settings(threads=2))
    tokenizer.prepare()

    def answer(request: Request, drafts: bool):
        executor.cache.reset()  # a new engine has no earlier answer to draft from
        engine = Engine(executor, tokenizer, bundle.chat_template(), EngineOptions(drafts=drafts))
        return Runner(engine).answer(request)

    for title, prompts, temperature in [
        ("copying", [f"Repeat this note exactly:\n\n{NOTE}"], 0),
        ("prose", PROSE, 0.7),
    ]:
        ratios, drafted, total = [], 0, 0
        for seed in range(options.rounds):
            request = Request(prompt=prompts[seed % len(prompts)], max_tokens=96, temperature=temperature, seed=seed)
            answers = {drafts: answer(request, drafts) for drafts in ((True, False) if seed % 2 else (False, True))}
            if answers[True].text != answers[False].text:
                print("the answers differ")
            ratios.append(answers[False].timing.decode_s / answers[True].timing.decode_s)
            drafted, total = drafted + answers[True].usage.drafted_tokens, total + answers[True].usage.completion_tokens
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{title}: {median(ratios):.2f}x ({spread}), {drafted} of {total} tokens drafted")


if __name__ == "__main__":
    main()
