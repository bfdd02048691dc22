"""Orders a cache's entries for eviction: least frequently used, with dynamic aging."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

Entry = TypeVar("Entry", bound=Hashable)
MAX_CREDIT = 8  # an entry that is no longer used outlasts at most this many turnovers of the rest


class Ranking(Generic[Entry]):
    """An entry's rank is its uses, on top of the rank of the last one evicted. Among equals, the oldest goes first."""

    def __init__(self) -> None:
        self._age = 0
        self._rank_of: dict[Entry, int] = {}
        self._by_rank: defaultdict[int, OrderedDict[Entry, None]] = defaultdict(OrderedDict)

    def __iter__(self) -> Iterator[Entry]:
        """The first to be evicted first."""
        return (entry for rank in sorted(self._by_rank) for entry in self._by_rank[rank])

    def touch(self, entry: Entry, uses: int = 0) -> None:
        self.discard(entry)
        rank = self._rank_of[entry] = self._age + max(1, min(uses, MAX_CREDIT))
        self._by_rank[rank][entry] = None

    def discard(self, entry: Entry) -> None:
        if (rank := self._rank_of.pop(entry, None)) is not None:
            del self._by_rank[rank][entry]
            if not self._by_rank[rank]:
                del self._by_rank[rank]

    def evict(self) -> Entry:
        self._age = min(self._by_rank)
        self.discard(entry := next(iter(self._by_rank[self._age])))
        return entry
