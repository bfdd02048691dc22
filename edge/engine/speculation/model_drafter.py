"""Drafts from a model: the bundle's draft head, or its draft model. Unlike a look-up, each token costs time."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np

from edge.engine.live_context import LiveContext
from edge.engine.sequence import Sequence
from edge.engine.speculation.acceptance import ALLOWANCE, PROBING_ALLOWANCE, AcceptanceStats
from edge.engine.speculation.ngrams import NgramDrafter
from npu.arrays import Floats
from npu.executor import Choose

UNLIKELY_GAP = 8  # of a logit from the largest


class DraftSource(Protocol):
    def catch_up(self, sequence: Sequence, pending: int, seconds: float) -> bool:
        """Prepares to draft for the sequence, in about that time at most. Returns whether it now can."""

    def draft(self, sequence: Sequence, choose: Choose) -> None:
        """Shows `choose` the logits for the next token, then for what follows each choice, until that is None."""

    def finish(self, sequence: Sequence) -> None: ...

    def forget(self, conversation: str) -> None: ...

    def reset(self) -> None:
        """After a step that may be half done."""


class HeadSource:
    """The executor's draft head, which works on the model's own memory."""

    def __init__(self, live: LiveContext) -> None:
        self._live = live

    def catch_up(self, sequence: Sequence, pending: int, seconds: float) -> bool:
        return pending == 1  # it needs the hidden state of the token before the last

    def draft(self, sequence: Sequence, choose: Choose) -> None:
        self._live.draft(sequence.tokens[-1], choose)

    def finish(self, sequence: Sequence) -> None:
        pass

    def forget(self, conversation: str) -> None:
        pass

    def reset(self) -> None:
        pass


class _Draft(NamedTuple):
    token: int
    confidence: float
    is_proposed: bool = False


class ModelDrafter:
    """Proposes the source's drafts, or the n-grams' where those promise more.

    While the source does not pay, it only probes: now and then it drafts one token, and scores it without proposing it.
    """

    def __init__(
        self,
        sequence: Sequence,
        source: DraftSource,
        ngrams: NgramDrafter,
        stats: AcceptanceStats,
        clock: Callable[[], float],
    ) -> None:
        self._sequence, self._source, self._ngrams, self._stats, self._clock = sequence, source, ngrams, stats, clock
        self._unscored: list[_Draft] = []

    def propose(self, most: int, pending: int = 1) -> list[int]:
        stats, steps, self._unscored = self._stats, self._stats.steps, []
        if most < 1 or not steps.seconds:
            return []
        offered = self._ngrams.propose(most, pending)
        speed = stats.speed(stats.acceptance_rate, most)
        if stats.credit <= 0 or (offered and self._ngrams.speed >= speed):
            return offered
        is_probe = speed <= 1
        if is_probe and stats.probing_credit < 0:
            return []
        started, count = self._clock(), 0
        if self._source.catch_up(self._sequence, pending, (0 if is_probe else stats.credit) * steps.seconds):
            count = self._draft(1 if is_probe else most, speed)
        spent = (self._clock() - started) / steps.seconds
        if is_probe:
            stats.probing_credit, count = -spent, 0
        stats.earn(-spent - (steps.of(pending + count) - steps.of(pending)))
        self._unscored[:count] = (draft._replace(is_proposed=True) for draft in self._unscored[:count])
        return [draft.token for draft in self._unscored[:count]] or offered

    def accept(self, token: int) -> None:
        stats = self._stats
        self._ngrams.accept(token)
        stats.earn(ALLOWANCE)
        stats.probing_credit += PROBING_ALLOWANCE
        if not self._unscored:
            return
        draft = self._unscored.pop(0)
        stats.score(draft.confidence, draft.token == token)
        if draft.token == token:
            stats.earn(draft.is_proposed)
            stats.probing_credit = 0
        else:
            self._unscored = []

    def finish(self) -> None:
        self._ngrams.finish()
        self._source.finish(self._sequence)

    def _draft(self, most: int, speed: float) -> int:
        """Drafts until the drafter is too unsure. Returns how many of the tokens are worth verifying."""
        stats, chances, started = self._stats, list[float](), self._clock()

        def choose(logits: Floats) -> int | None:
            token = int(logits.argmax())
            if not np.isfinite(peak := logits[token]):
                return None
            confidence = 1 / float(np.exp(logits[logits >= peak - UNLIKELY_GAP] - peak).sum())
            self._unscored.append(_Draft(token, confidence))
            chances.append((chances[-1] if chances else 1) * stats.chance(confidence))
            return token if stats.is_worth_more(chances, most, speed) else None

        self._source.draft(self._sequence, choose)
        if chances:
            stats.time_draft((self._clock() - started) / stats.steps.seconds / len(chances))
        tokens = list(accumulate(chances, initial=0.0))
        return max(range(len(tokens)), key=lambda count: tokens[count] - speed * stats.steps.of(1 + count))
