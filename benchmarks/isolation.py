"""Gives each runtime a process of its own, so that their threads and memory never mix."""

import importlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Self

from benchmarks.backends.backend import Setup
from common.process import resident_bytes

SETTLE_SECONDS = 0.3  # worker threads spin for a while after their last job
_runtime: Any = None


class Isolated:
    """Stands for the `Runtime` of a module in `benchmarks.backends`."""

    def __init__(self, name: str, setup: Setup) -> None:
        self.name = name
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process.submit(_load, name, setup).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.shutdown()

    def call(self, method: str, *arguments: object) -> Any:
        time.sleep(SETTLE_SECONDS)
        return self._process.submit(_call, method, *arguments).result()

    def peak_bytes(self) -> int:
        return self._process.submit(resident_bytes, "VmHWM").result()


def _load(name: str, setup: Setup) -> None:
    global _runtime
    _runtime = importlib.import_module(f"benchmarks.backends.{name}").Runtime(setup)


def _call(method: str, *arguments: object) -> Any:
    return getattr(_runtime, method)(*arguments)
