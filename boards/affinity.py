"""Keeps a process on chosen cores."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path


def confine_process(cpus: Collection[int]) -> None:
    """Binds every thread, since the system call binds one. Threads that start later inherit the set."""
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(task.name), cpus)
