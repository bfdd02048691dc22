"""Mean KL from a float32 evaluation of the same GGUF, for a bundle and for llama.cpp, by KV type."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from benchmarks.contenders.contender import Setup
from benchmarks.contenders.llamacpp import BATCH, KV_TYPES, Runtime
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.targets import open_executor, target_of
from tests.support.reference import Reference, all_logits, mean_kl

TEXTS = ("types", "specialnames", "formatstrings", "execmodel")  # from Python's own documentation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("bundle", type=Path)
    options = parser.parse_args()
    bundle = open_bundle(options.bundle)
    tokenizer = Tokenizer(bundle.vocabulary())
    texts = [tokenizer.encode(topics[name])[:BATCH] for name in TEXTS]
    expected = np.concatenate([Reference(options.gguf).run(tokens) for tokens in texts])
    for kv in (kv for kv in KV_TYPES if kv in target_of(bundle).kv_types):
        peer = Runtime(Setup(options.gguf, options.bundle, threads=2, context=BATCH, kv=kv))
        ours = [all_logits(open_executor(bundle, ExecutorOptions(kv=kv)), tokens) for tokens in texts]
        theirs = [peer.logits(tokens) for tokens in texts]
        first, second = (mean_kl(expected, np.concatenate(logits)) for logits in (ours, theirs))
        print(f"{kv} KV: {first:.2g} / {second:.2g}, {first / second:.2f}x", flush=True)


if __name__ == "__main__":
    main()
