"""A small model with the same vocabulary as a source of drafts. It has a memory and a prefix cache of its own."""

import itertools
from collections.abc import Callable

import numpy as np

from edge.engine.live_context import LiveContext, Prefill
from edge.engine.prefix_cache.tree import common_length
from edge.engine.sequence import Sequence
from edge.engine.speculation.drafter import MAX_DRAFT
from npu.executor import Choose, TopTokens

LEAST_READ, MOST_READ = 16, 128  # tokens in one step, between two of the model's
PROMPT_SHARE, TAIL_SHARE = 0.75, 0.5  # of the time on offer, so that some is left for drafts


class DraftModel:
    """It reads a prompt only when it is first asked for drafts. Where time is short, it reads just the last tokens."""

    def __init__(self, live: LiveContext, vocabulary_size: int, clock: Callable[[], float]) -> None:
        """`vocabulary_size` counts the tokens that both models have."""
        self.live = live
        self._vocabulary_size, self._clock = vocabulary_size, clock
        self._top = TopTokens(1, limit=vocabulary_size, is_for_draft=True)
        self._sequence: Sequence | None = None
        self._prefill: Prefill | None = None  # None while it reads only a tail
        self._skipped = 0  # of the sequence's first tokens
        self._certain = 0  # of those that it holds; the rest are drafts
        self._token_seconds = 0.0
        for _ in range(2):  # the first time, the weights are only being mapped
            self._read([0] * min(LEAST_READ, live.memory.chunk))
            live.reset()

    def catch_up(self, sequence: Sequence, pending: int, seconds: float) -> bool:
        live = self.live
        if sequence is not self._sequence or not self._follow(sequence.tokens[self._skipped :]):
            self._begin(sequence)
        backlog = len(sequence.tokens) - self._skipped - len(live.tokens)
        affordable = seconds / (self._token_seconds or float("inf"))
        if backlog > max(LEAST_READ, PROMPT_SHARE * affordable):
            self._skip(max(self._skipped, len(sequence.tokens) - max(LEAST_READ, int(TAIL_SHARE * affordable))))
        tokens = sequence.tokens[self._skipped :]
        left = min(MAX_DRAFT, live.memory.chunk)  # the step that drafts the first token reads these
        stop = max(len(tokens) - left, len(self._prefill.plan.prompt.tokens) if self._prefill else 0)
        most = len(live.tokens) + MOST_READ
        while (count := min(stop, most) - len(live.tokens)) > 0:
            self._read(live.next_chunk(tokens, self._prefill, count))
            if self._prefill:
                live.follow(self._prefill)
        self._certain = len(live.tokens)
        return stop <= len(live.tokens) < len(tokens)

    def draft(self, sequence: Sequence, choose: Choose) -> None:
        live = self.live
        tokens = sequence.tokens[self._skipped + len(live.tokens) :]
        self._certain += len(tokens)
        for drafted in itertools.count():
            (logits,) = live.evaluate(tokens, logits=1, tentative=drafted, top=self._top)
            if (token := choose(logits[: self._vocabulary_size])) is None:
                return
            tokens = [token]

    def finish(self, sequence: Sequence) -> None:
        if sequence is self._sequence:
            self._skip(0)
            self._sequence = None

    def forget(self, conversation: str) -> None:
        self.live.forget(conversation)

    def reset(self) -> None:
        self.live.reset()
        self._sequence, self._prefill = None, None

    def _follow(self, tokens: list[int]) -> bool:
        """Takes back rejected drafts. False if the sequence has changed otherwise, as when it rolls."""
        live, certain = self.live, self._certain
        if live.tokens[:certain] != tokens[:certain] or certain >= len(tokens):
            return False
        accepted = common_length(np.array(live.tokens[certain:]), np.array(tokens[certain:-1]))
        if not live.memory.can_truncate(certain + accepted):
            return False
        live.rewind(certain + accepted)
        return True

    def _begin(self, sequence: Sequence) -> None:
        """It cannot read a picture's tokens, so it starts behind the last of those."""
        foreign = np.flatnonzero(np.array(sequence.tokens) >= self._vocabulary_size)
        self._sequence = sequence
        self._skip(int(foreign[-1]) + 1 if len(foreign) else 0)
        if not len(foreign):
            self._prefill = self.live.begin(sequence.prompt, sequence.owner.conversation)

    def _skip(self, count: int) -> None:
        """Caches what it has read of a whole prompt. A tail is of no use to any other."""
        if self._prefill:
            self.live.finish()
        if count or self._skipped:
            self.live.reset()
        self._skipped, self._prefill = count, None

    def _read(self, tokens: list[int]) -> None:
        started = self._clock()
        self.live.evaluate(tokens)
        if len(tokens) >= min(LEAST_READ, self.live.memory.chunk):
            self._token_seconds = (self._clock() - started) / len(tokens)
