"""Measures an executor's speed, sampling included."""

import time
from collections import deque
from typing import NamedTuple

import numpy as np

from edge.api.request import Request
from edge.engine.sampler import Sampler
from npu.arrays import Floats
from npu.executor import Batch, Executor, feed
from power.energy import Energy, EnergyMeasurement
from power.monitor import PowerMonitor

RUN_TOKENS = 8


class Phase(NamedTuple):
    tokens_per_s: float
    energy: Energy | None


class SpeedTest:
    """Each phase continues from what the cache holds."""

    def __init__(self, executor: Executor, monitor: PowerMonitor | None = None) -> None:
        self._executor = executor
        self._monitor = monitor
        self._random = np.random.default_rng(0)
        self._sampler = Sampler(Request(prompt="greedy", temperature=0))

    def warm_up(self) -> None:
        """Runtimes prepare their weights at the first step."""
        self.fill(min(self._executor.memory.chunk, self._executor.memory.context - 1))
        self.fill(1)
        self._executor.memory.reset()

    def fill(self, count: int) -> list[Floats]:
        tokens = self._random.integers(0, self._executor.spec.vocabulary_size, count).tolist()
        return list(deque(feed(self._executor, tokens, self._sampler.top_tokens(())), maxlen=1))

    def prompt(self, count: int) -> Phase:
        self._start()
        self._sampler.sample(self.fill(count)[0][0], ())
        return self._stop(count)

    def decode(self, count: int) -> Phase:
        self._start()
        self._decode(count)
        return self._stop(count)

    def decode_for(self, seconds: float) -> Phase:
        """It keeps going back to where it began, so that fast cores do not work at a greater depth."""
        cache, count = self._executor.memory, 0
        start, run = cache.checkpoint(), min(RUN_TOKENS, cache.context - cache.length)
        self._start()
        while time.perf_counter() - self._started < seconds:
            self._decode(run)
            cache.restore(start)
            count += run
        return self._stop(count)

    def _decode(self, count: int) -> None:
        token, top = 0, self._sampler.top_tokens(())
        for _ in range(count):
            token = self._sampler.sample(self._executor.run(Batch([token], [0], top=top))[0], ())

    def _start(self) -> None:
        self._measurement = EnergyMeasurement(self._monitor) if self._monitor else None
        self._started = time.perf_counter()

    def _stop(self, count: int) -> Phase:
        seconds = time.perf_counter() - self._started
        return Phase(count / seconds, self._measurement.close() if self._measurement else None)
