"""With this folder in PYTHONPATH, the executor hangs for as long as the file $TEST_STALL_FILE exists."""

import os
import time
from pathlib import Path

from npu.cpu.executor import CpuExecutor

run = CpuExecutor.run


def run_unless_stalled(*arguments):
    while Path(os.environ["TEST_STALL_FILE"]).exists():
        time.sleep(0.05)
    return run(*arguments)


CpuExecutor.run = run_unless_stalled
