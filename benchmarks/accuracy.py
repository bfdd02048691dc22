"""KL from a float32 evaluation of the same GGUF, for a bundle and for llama.cpp, by KV type and text."""

import argparse
import textwrap
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.backends.backend import Setup
from benchmarks.backends.llamacpp import BATCH, KV_TYPES, Runtime
from edge.text.sample import PARAGRAPHS
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.golden import kl_by_row
from npu.targets import open_executor, target_of
from tests.support.reference import Reference, all_logits

TEXTS = {
    "prose": topics["types"],
    "reference": topics["formatstrings"],
    "code": Path(textwrap.__file__).read_text("utf-8").partition("def _munge_whitespace")[2],
    "mixed": "\n\n".join(PARAGRAPHS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("texts", type=Path, nargs="*", help="further ones")
    parser.add_argument("--kv", nargs="*", choices=KV_TYPES, default=list(KV_TYPES))
    options = parser.parse_args()
    bundle = open_bundle(options.bundle)
    tokenizer = Tokenizer(bundle.vocabulary())
    texts = TEXTS | {path.name: path.read_text("utf-8") for path in options.texts}
    tokens = {name: tokenizer.encode(text)[:BATCH] for name, text in texts.items()}
    expected = {name: Reference(options.gguf).run(each) for name, each in tokens.items()}
    for kv in (kv for kv in options.kv if kv in target_of(bundle).kv_types):
        peer = Runtime(Setup(options.gguf, options.bundle, threads=2, context=BATCH, kv=kv))
        for name, each in tokens.items():
            logits = all_logits(open_executor(bundle, ExecutorOptions(kv=kv)), each), peer.logits(each)
            ours, theirs = (kl_by_row(expected[name], side) for side in logits)
            print(
                f"{kv} KV, {name}: mean {ours.mean():.2g} / {theirs.mean():.2g}, "
                f"worst {ours.max():.2g} / {theirs.max():.2g}",
                flush=True,
            )


if __name__ == "__main__":
    main()
