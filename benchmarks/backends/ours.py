"""edgellm, on whichever target the bundle is for."""

import time
from functools import cached_property

from benchmarks.backends.backend import Setup, random_tokens
from edge.api.request import Request
from edge.engine.benchmark import SpeedTest
from edge.engine.engine import Engine
from edge.engine.loading import load_executor
from edge.engine.options import EngineOptions
from edge.runner.runner import Runner
from edge.settings import load_settings
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle
from npu.executor import Batch, TopTokens


class Runtime:
    def __init__(self, setup: Setup) -> None:
        settings = load_settings(
            environment={},
            threads=setup.threads,
            context=setup.context,
            kv=setup.kv,
            device=setup.device,
            head=setup.head,
        )
        self._bundle = open_bundle(setup.bundle)
        executor = load_executor(self._bundle, settings)
        self._executor, self._cache, self._test = executor, executor.memory, SpeedTest(executor)

    def prompt(self, count: int) -> float:
        self._cache.reset()
        return self._test.prompt(count).tokens_per_s

    def decode(self, count: int, depth: int) -> float:
        if self._cache.length != depth:
            self._cache.reset()
            self._test.fill(depth)
        checkpoint = self._cache.checkpoint()
        speed = self._test.decode(count).tokens_per_s
        self._cache.restore(checkpoint)
        return speed

    def steps(self, count: int, size: int) -> float:
        """Steps a second, each of `size` tokens and with logits for them all, as when a draft is verified."""
        self._cache.reset()
        tokens, started = random_tokens(size, self._executor.spec.vocabulary_size), time.perf_counter()
        for _ in range(count):
            self._executor.run(Batch(tokens, range(size), tentative=size - 1, top=TopTokens(1)))
        return count / (time.perf_counter() - started)

    def story(self, count: int, top_k: int) -> float:
        """Of a real answer, through the engine and without drafts."""
        request = Request(prompt="Tell a long story about a lighthouse.", max_tokens=count, top_k=top_k, seed=1)
        return self._runner.answer(request).timing.decode_tokens_per_s

    @cached_property
    def _runner(self) -> Runner:
        self._cache.reset()
        return Runner(
            Engine(self._executor, Tokenizer(self._bundle.vocabulary()), self._bundle.chat_template(), EngineOptions())
        )
