"""Prompt tokens evaluated for a client that sends its whole history, against the tokens that were new."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.served import CHECKOUT, served
from edge.api.messages import Message
from edge.text.prompt import PromptBuilder
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle

QUESTION_CHARACTERS = 120


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--checkout", type=Path, default=CHECKOUT, help="measure another version")
    options = parser.parse_args()
    bundle, text = open_bundle(options.bundle), " ".join(" ".join(topics.values()).split())
    prompts = PromptBuilder(Tokenizer(bundle.vocabulary()), bundle.chat_template())
    messages, evaluated, new, turns = [{"role": "system", "content": "Explain briefly."}], 0, 0, 0
    with served(options.bundle, options.checkout, context=options.context) as daemon:
        while new < 3 * options.context:
            messages.append({"role": "user", "content": text[turns * QUESTION_CHARACTERS :][:QUESTION_CHARACTERS]})
            answer = daemon.complete(messages, max_tokens=32)
            new = len(prompts.build([Message(**message) for message in messages]).tokens)
            evaluated, turns = evaluated + answer.evaluated_tokens + answer.completion_tokens, turns + 1
            messages.append({"role": "assistant", "content": answer.text})
    print(f"{turns} turns: {evaluated} tokens evaluated, answers included, for {new} new ones, {evaluated / new:.2f}x")


if __name__ == "__main__":
    main()
