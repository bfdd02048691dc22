"""An engine's sources of drafts, and what it has learnt of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from edge.engine.live_context import LiveContext
from edge.engine.options import EngineOptions
from edge.engine.sequence import Sequence
from edge.engine.speculation.acceptance import AcceptanceStats
from edge.engine.speculation.costs import StepCosts
from edge.engine.speculation.draft_model import DraftModel
from edge.engine.speculation.drafter import Drafter
from edge.engine.speculation.model_drafter import DraftSource, HeadSource, ModelDrafter
from edge.engine.speculation.ngrams import EarlierAnswers, NgramDrafter
from npu.bundle.watch import BundleWatch
from npu.executor import Executor
from npu.footprint import draft_cache_bytes


class Speculator:
    def __init__(
        self,
        executor: Executor,
        live: LiveContext,
        options: EngineOptions,
        watch: BundleWatch | None,
        clock: Callable[[], float],
    ) -> None:
        self.steps = StepCosts()
        self.stats = AcceptanceStats(self.steps)
        self.source: DraftSource | None = None
        self._is_on, self._clock = options.drafts, clock
        self._earlier_answers = EarlierAnswers()
        if options.drafts and (small := executor.open_draft_model()):
            cache_bytes = draft_cache_bytes(small.spec, small.memory.context) if options.prefix_cache_bytes else 0
            shared_tokens = min(executor.spec.vocabulary_size, small.spec.vocabulary_size)
            self.source = DraftModel(LiveContext(small, cache_bytes, watch=watch), shared_tokens, clock)
        elif options.drafts and executor.drafter:
            self.source = HeadSource(live)

    @property
    def largest_step(self) -> int:
        return self.steps.largest if self._is_on else 1

    def drafter_for(self, sequence: Sequence) -> Drafter:
        ngrams = NgramDrafter(self.steps, sequence.tokens, self._earlier_answers)
        return ModelDrafter(sequence, self.source, ngrams, self.stats, self._clock) if self.source else ngrams

    @contextmanager
    def timing(self, size: int) -> Iterator[None]:
        """Around a decode step of that many tokens."""
        started = self._clock()
        yield
        self.steps.record(size, self._clock() - started)

    def forget(self, conversation: str, with_answers: bool) -> None:
        if self.source:
            self.source.forget(conversation)
        if with_answers:
            self._earlier_answers = EarlierAnswers()

    def reset(self) -> None:
        if self.source:
            self.source.reset()
