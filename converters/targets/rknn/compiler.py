"""Compiles graphs side by side, verifies each in the simulator, and keeps the finished ones for a later attempt."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue

import numpy as np

from boards.memory import usable_memory
from common.errors import UserError
from npu.rknn.environment import TOOLKIT_VERSION
from npu.rknn.graphs import SIZES, Halves, fitting_factors
from npu.rknn.toolkit import Toolkit

MAX_ERROR = 3e-3  # relative, for each token. Rounding to fp16 gives 3e-4; the toolkit's known faults give over 0.1
MAX_TOOLKITS = 4
TOOLKIT_BYTES = 3_000_000_000


class Compiler:
    def __init__(self, chip: str, checkpoints: Path) -> None:
        self._chip = chip
        self._checkpoints = checkpoints
        self._idle: SimpleQueue[Toolkit] = SimpleQueue()
        self._toolkits: list[Toolkit] = []

    def run_all(self, tasks: Sequence[Callable[[], None]]) -> None:
        count = min(MAX_TOOLKITS, len(os.sched_getaffinity(0)), (usable_memory() or 0) // TOOLKIT_BYTES)
        threads = ThreadPoolExecutor(max(1, count))
        try:
            list(threads.map(lambda task: task(), tasks))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for toolkit in self._toolkits:
                toolkit.interrupt()
            threads.shutdown()
            for toolkit in self._toolkits:
                toolkit.close()

    def compile(self, name: str, weights: Halves) -> Path:
        """The file is named by all that decides its contents."""
        digest = hashlib.sha256(repr((self._chip, TOOLKIT_VERSION, SIZES, weights.shape, name)).encode())
        digest.update(weights.data)
        finished = self._checkpoints / f"{digest.hexdigest()}.rknn"
        if finished.exists():
            return finished
        unproven = self._checkpoints / f"unproven-{name}"
        self._checkpoints.mkdir(exist_ok=True)
        with self._toolkit() as toolkit:
            toolkit.build(name, weights, unproven)
            for size in SIZES:
                _verify(toolkit, name, weights, size)
            toolkit.release(name)
        with unproven.open("rb") as file:
            if os.fstat(file.fileno()).st_size < weights.nbytes and weights.all():
                raise UserError(f"Rockchip's toolkit wrote only a part of {name}; free some disk space")
            os.fsync(file.fileno())
        return unproven.rename(finished)

    @contextmanager
    def _toolkit(self) -> Iterator[Toolkit]:
        if len(self._toolkits) == 0 or self._idle.empty():
            self._toolkits.append(toolkit := Toolkit(self._chip))
            self._idle.put(toolkit)
        toolkit = self._idle.get()
        try:
            yield toolkit
        finally:
            self._idle.put(toolkit)


def _verify(toolkit: Toolkit, name: str, weights: Halves, size: int) -> None:
    x = np.random.default_rng(size).standard_normal((size, weights.shape[1]), np.float32)
    x *= fitting_factors(x)
    expected, simulated = x @ weights.astype(np.float32).T, toolkit.simulate(name, x)
    limits = MAX_ERROR * np.linalg.norm(expected, axis=1)
    if simulated.shape != expected.shape or not (np.linalg.norm(simulated - expected, axis=1) <= limits).all():
        raise UserError(f"{name} is wrong in the simulator at {size} tokens; use the cpu target for this model")
