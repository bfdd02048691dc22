"""Mean KL of the Rockchip int8 path from a float32 evaluation of the same GGUF, beside the CPU kernels'.

The NPU is the tests' stand-in. Its products are integers, so a board's results are the same.
"""

import argparse
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.targets import open_executor
from tests.support.reference import Reference, all_logits, mean_kl
from tests.support.rknnrt import build_stand_in

TEXTS = ("types", "specialnames", "formatstrings", "execmodel")  # from Python's own documentation
TOKENS = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("bundle", type=Path, help="for the rknn target; --no-graphs will do")
    arguments = parser.parse_args()
    bundle = open_bundle(arguments.bundle)
    tokenizer = Tokenizer(bundle.vocabulary())
    texts = [tokenizer.encode(topics[name][: 20 * TOKENS])[:TOKENS] for name in TEXTS]
    expected = np.concatenate([Reference(arguments.gguf).run(tokens) for tokens in texts])
    with tempfile.TemporaryDirectory() as folder:
        library = build_stand_in(Path(folder))
        for device, mode in ("CPU", "fast"), ("matmul", "fast"), ("matmul", "eco"):
            options = ExecutorOptions(TOKENS, device=device, mode=mode, cores=(0,), rknn_library=library)
            executor, rows = open_executor(bundle, options), []
            for tokens in texts:
                executor.memory.reset()
                rows.append(all_logits(executor, tokens))
            logits = np.concatenate(rows)
            agreement = np.mean(logits.argmax(-1) == expected.argmax(-1))
            outcome = executor.fault or f"mean KL {mean_kl(expected, logits):.2g}, same top token {agreement:.1%}"
            print(f"{device}, {mode}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
