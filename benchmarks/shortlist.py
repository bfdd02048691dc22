"""How many of the top tokens a real model's shortlisted head finds in each text, and how much faster it decodes."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.backends.backend import Setup
from benchmarks.isolation import Isolated
from benchmarks.speed import compare
from converters.reference import OBSERVED_TOKENS, Observed
from converters.shortlist import CHECKED_TOP, check_shortlist
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle
from npu.executor import TopTokens, feed

DRAFTED_POSITIONS = 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("texts", type=Path, nargs="*", help="without any, it compares the speeds")
    parser.add_argument("--positions", type=int, default=4000, help="of each text")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    for text in options.texts:
        print(f"{text.name}: {recall(options.bundle, text, options.positions)}", flush=True)
    if not options.texts:
        setups = (Setup(Path(), options.bundle, threads=2, context=4096, head=head) for head in ("shortlist", "full"))
        with Isolated("ours", next(setups)) as some, Isolated("ours", next(setups)) as whole:
            for title, top_k in (("greedy", 1), (f"sampled from the top {CHECKED_TOP}", CHECKED_TOP)):
                compare(title, [(side, "story", 48, top_k) for side in (some, whole)], options.rounds)


def recall(folder: Path, text: Path, positions: int) -> str:
    bundle = open_bundle(folder)
    tokens = Tokenizer(bundle.vocabulary()).encode_plain(text.read_text("utf-8"))[:positions]
    observed = Observed(bundle, OBSERVED_TOKENS)
    for start in range(0, len(tokens), OBSERVED_TOKENS):
        observed.memory.reset()
        list(feed(observed, tokens[start : start + OBSERVED_TOKENS]))
    greedy, sampled = check_shortlist(
        observed._program, observed._kernels, np.concatenate(observed._hidden), (1, CHECKED_TOP)
    )
    observed._program.open_shortlist()  # one that has seen no token
    drafted = 0
    for token, state in zip(tokens, np.concatenate(observed._hidden)[:DRAFTED_POSITIONS], strict=False):
        observed._program.shortlist.note([token])
        tops = TopTokens(1), TopTokens(1, is_for_draft=True)
        best, draft = (observed._program.logits_of(observed._kernels, state[None], top).argmax() for top in tops)
        drafted += best == draft
    return (
        f"{greedy.positions} positions; the top token is missed {greedy.top_token_misses} times when greedy, and "
        f"{sampled.top_token_misses} when sampling; {sampled.recall:.4%} of the top {CHECKED_TOP} are found; "
        f"it reads {greedy.bytes_share:.0%} and {sampled.bytes_share:.0%} of the head; "
        f"a drafter's search finds {drafted} of the first {DRAFTED_POSITIONS} top tokens"
    )


if __name__ == "__main__":
    main()
