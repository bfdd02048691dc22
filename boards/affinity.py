"""Keeps a process on chosen cores."""

import contextlib
import functools
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path


@functools.cache
def granted_cpus() -> frozenset[int]:
    """Those that the process had before it confined itself."""
    return frozenset(os.sched_getaffinity(0))


def confine_process(cpus: Collection[int]) -> None:
    """Binds every thread, since the system call binds one. Threads that start later inherit the set."""
    granted_cpus()
    _bind(dict.fromkeys(_threads(), cpus))


@contextlib.contextmanager
def affinities_restored_on_error() -> Iterator[None]:
    before = {}
    for thread in _threads():
        with contextlib.suppress(ProcessLookupError):
            before[thread] = os.sched_getaffinity(thread)
    try:
        yield
    except Exception:
        _bind(before)
        raise


def _threads() -> list[int]:
    return [int(task.name) for task in Path("/proc/self/task").iterdir()]


def _bind(cpus_of_thread: Mapping[int, Collection[int]]) -> None:
    for thread, cpus in cpus_of_thread.items():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, cpus)
