"""Saves a bundle's logits for each instruction set and KV type: replay BUNDLE OUT.npz [INSTRUCTION_SET...]"""

import sys
from pathlib import Path
from typing import get_args

import numpy as np

from npu.bundle.reader import open_bundle
from npu.cpu.library import instruction_sets
from npu.executor import Batch, ExecutorOptions, KvType
from npu.targets import open_executor
from tests.support.builds import use_named_build


def replay(folder, device, kv):
    """Past the window and through a roll, with more workers than cores."""
    options = ExecutorOptions(context=56, chunk=36, kv=kv, device=device, cores=(0, 0, 0))
    executor, tokens = open_executor(open_bundle(folder), options), list(range(20, 56))
    logits = [executor.run(Batch(tokens[:5], [4]))]
    executor.memory.pin()
    logits += [executor.run(Batch(tokens, [0, 20, 35])), executor.run(Batch(tokens[:15], range(15)))]
    executor.memory.shift(9)
    return np.concatenate([*logits, executor.run(Batch([7], [0]))])


if __name__ == "__main__":
    use_named_build()
    runs = [(name, kv) for name in sys.argv[3:] or instruction_sets() for kv in get_args(KvType)]
    np.savez(sys.argv[2], **{f"{name} {kv}": replay(Path(sys.argv[1]), name, kv) for name, kv in runs})
