"""What `reuse = "shift"` costs: mean KL from an exact prefill, over the answer that follows an edit."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.reuse import read_request
from edge.api.messages import Message
from edge.api.request import Request
from edge.engine.live_context import LiveContext
from edge.text.prompt import PromptBuilder
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.golden import kl_by_row
from npu.targets import open_executor

ANSWER_TOKENS = 48


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("requests", type=Path, help="the folder of Home Assistant's requests")
    options = parser.parse_args()
    bundle = open_bundle(options.bundle)
    prompts = PromptBuilder(Tokenizer(bundle.vocabulary()), bundle.chat_template())
    house = read_request(options.requests, "1")
    lines = house.messages[0].content.splitlines()
    turns = [
        Message(role=role, content=text)
        for start in range(0, len(lines), 20)
        for role, text in (
            ("user", "Remember this:\n" + "\n".join(lines[start : start + 20])),
            ("assistant", "I will."),
        )
    ]
    question = Message(role="user", content="Which lights are there?")
    edits = {
        "a device renamed": (house, read_request(options.requests, "1", "names: Kitchen", "names: Old Galley")),
        "a turn dropped": (Request(messages=(*turns, question)), Request(messages=(*turns[2:], question))),
    }
    for title, requests in edits.items():
        answer, rows = [], []
        for least_shifted in (None, 64):
            context = LiveContext(open_executor(bundle, ExecutorOptions()), 10**9, least_shifted)
            for request in requests if least_shifted else requests[1:]:
                prompt = prompts.build(request.messages, request.tools or ())
                prefill = context.begin(prompt, None)
                while chunk := context.next_chunk(prompt.tokens, prefill, len(prompt.tokens)):
                    logits = [context.evaluate(chunk, logits=1)]
                    context.follow(prefill)
                context.finish()
            length = len(context.tokens)
            for index in range(ANSWER_TOKENS):
                answer += [int(logits[-1].argmax())] if len(answer) == index else []
                logits.append(context.evaluate([answer[index]], logits=1))
            rows.append(np.concatenate(logits))
        agreement = np.mean(rows[0].argmax(1) == rows[1].argmax(1))
        print(
            f"{title}: {prefill.moved_tokens} of {length} tokens moved, {prefill.plan.cached} kept; "
            f"mean KL {kl_by_row(*rows).mean():.2g}, top-1 agreement {agreement:.0%}"
        )


if __name__ == "__main__":
    main()
