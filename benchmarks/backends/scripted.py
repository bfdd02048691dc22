"""edgellm's engine with a draft head whose tokens are right at a given rate. N-gram drafts are off."""

import time

import numpy as np

from benchmarks.backends.backend import Setup
from edge.api.request import Request
from edge.engine.engine import Engine
from edge.engine.loading import load_executor
from edge.engine.options import EngineOptions
from edge.engine.speculation.ngrams import NgramDrafter
from edge.engine.speculation.speculator import Speculator
from edge.runner.runner import Runner
from edge.settings import load_settings
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle
from npu.executor import Batch, TopTokens

SPARE_TOKENS = 8


def _seconds(work, *arguments) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


class Runtime:
    def __init__(self, setup: Setup) -> None:
        NgramDrafter.propose = lambda *_: []  # a random model repeats itself
        bundle = open_bundle(setup.bundle)
        executor = load_executor(bundle, load_settings(environment={}, threads=setup.threads, context=setup.context))
        self._engine = Engine(executor, Tokenizer(bundle.vocabulary()), bundle.chat_template(), EngineOptions())
        self._runner, self._plain = Runner(self._engine), self._engine.speculator
        self._drafting, self._rate = self._scripted(), 0.0
        self._answer: list[int] = []
        self._random = np.random.default_rng(0)

    def drafted(self, count: int, rate: float) -> float:
        """Tokens a second."""
        if len(self._answer) < count + SPARE_TOKENS:
            self._answer = self._decode(self._plain, count + SPARE_TOKENS)[0]
        self._rate = rate
        tokens, speed = self._decode(self._drafting, count)
        if tokens != self._answer[:count]:
            raise RuntimeError("drafting changed the answer")
        return speed

    def costs(self, rounds: int) -> str:
        """From alternating steps along the answer. One draft pays if its chance exceeds what it adds to a step."""
        executor, samples = self._engine.executor, []
        for at in range(rounds):
            times = []
            for size in (1, 2, 4):
                batch = Batch(self._answer[at : at + size], range(size), tentative=size - 1, top=TopTokens(1))
                times.append(_seconds(executor.run, batch))
            times.append(_seconds(executor.drafter.draft, self._answer[at + 4], lambda logits: None))
            samples.append(np.array(times[1:]) / times[0])
        self._engine.live.reset()
        two, four, draft = np.median(samples, axis=0)
        return (
            f"a draft costs {draft:.2f}, a step of 2 {two:.2f}, and of 4 {four:.2f}; break-even {draft + two - 1:.0%}"
        )

    def always_wrong(self, count: int) -> float:
        """Each side is taken against its own steps of one token, since the machine's speed drifts."""
        self._rate = 0.0
        return self._efficiency(self._scripted(), count) / self._efficiency(self._plain, count // 8)

    def _efficiency(self, speculator: Speculator, count: int) -> float:
        singles, record = [], speculator.steps.record
        speculator.steps.record = lambda size, seconds: (size > 1 or singles.append(seconds), record(size, seconds))
        return self._decode(speculator, count)[1] * float(np.mean(singles))

    def _scripted(self) -> Speculator:
        engine = self._engine
        speculator = Speculator(engine.executor, engine.live, EngineOptions(drafts=True), None, time.perf_counter)
        if speculator.source is None:
            raise RuntimeError("the bundle has no drafter")
        real = speculator.source.draft

        def draft(sequence, choose):
            right = iter(self._answer[sequence.generated :])

            def replace(logits):
                token = next(right, 0)
                logits[token if self._random.random() < self._rate else token - 1] = 1e9
                return choose(logits)

            real(sequence, replace)

        speculator.source.draft = draft
        return speculator

    def _decode(self, speculator: Speculator, count: int) -> tuple[list[int], float]:
        self._engine.speculator = speculator
        run = self._runner.start(Request(prompt="Tell a story.", max_tokens=count, temperature=0))
        generation = run.sequence
        speed = self._runner.run_to_end(run).timing.decode_tokens_per_s
        if generation.generated < count:
            raise RuntimeError("the answer ended early; generate fewer tokens")
        return generation.tokens[-count:], speed
