"""Keeps the memory of suspended sequences, within a budget."""

from collections.abc import Hashable

from edge.engine.contents import SavedContext
from edge.engine.live_context import LiveContext


class Suspended:
    """An exact context can do without a copy: its tokens are replayed, with the same result. A rolled one cannot."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._saved: dict[Hashable, SavedContext] = {}
        self._replayable: set[Hashable] = set()

    @property
    def nbytes(self) -> int:
        return sum(saved.nbytes for saved in list(self._saved.values()))

    def put(self, sequence: Hashable, context: LiveContext) -> bool:
        """Returns whether the sequence can be resumed."""
        needed = context.saved_bytes
        if context.is_exact:
            if self.nbytes + needed <= self.budget:
                self._saved[sequence] = context.save()
                self._replayable.add(sequence)
            else:
                context.cache_tokens()
            return True
        if (
            needed + sum(saved.nbytes for each, saved in self._saved.items() if each not in self._replayable)
            > self.budget
        ):
            return False
        while self.nbytes + needed > self.budget:
            self.take(next(each for each in self._saved if each in self._replayable))
        self._saved[sequence] = context.save()
        context.drop_inexact()
        return True

    def take(self, sequence: Hashable) -> SavedContext | None:
        self._replayable.discard(sequence)
        return self._saved.pop(sequence, None)
