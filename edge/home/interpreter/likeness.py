"""Compares a house's names with a sentence by their trigrams, which needs no knowledge of endings or compounds."""

import functools
from collections import Counter, defaultdict

from edge.home.intents import IntentTable
from edge.home.language import fold, trigrams

LEAST_SHARE = 0.35  # any name has a few of a long sentence's trigrams
ONE_WORD = 0.65  # the likeness of a name that alone has a word of the sentence
SHORTEST_WORD = 4


class NameIndex:
    def __init__(self, table: IntentTable) -> None:
        self.areas = {area for entity in table.entities for area in entity.areas}
        self.labels = self.areas | {name for entity in table.entities for name in entity.names}
        parts = {
            each: trigrams(fold(each)) for each in sorted(self.labels | set(map(table.description, table.runnable)))
        }
        counts = Counter(trigram for found in parts.values() for trigram in found)
        self._shares: dict[str, list[tuple[str, float]]] = defaultdict(list)
        for label, found in parts.items():
            total = sum(counts[each] ** -0.5 for each in sorted(found))
            for trigram in found:
                self._shares[trigram].append((label, counts[trigram] ** -0.5 / total))

    def likeness(self, folded: str) -> dict[str, float]:
        """From 0 to 1, for each name, area and description that the text has much of. Rare letters count more."""
        totals: dict[str, float] = defaultdict(float)
        for trigram in sorted(trigrams(folded)):
            for label, share in self._shares.get(trigram, ()):
                totals[label] += share
        found = {label: round(total**1.5, 3) for label, total in totals.items() if total >= LEAST_SHARE}
        for word in folded.split():
            having = self.having(word)
            found |= {label: max(found.get(label, 0), ONE_WORD / len(having) ** 0.5) for label in having}
        return found

    def having(self, word: str) -> list[str]:
        """The labels that have the word, or most of it."""
        if len(word) < SHORTEST_WORD:
            return []
        counts = Counter(label for trigram in trigrams(word) for label, _ in self._shares.get(trigram, ()))
        least = max(min(SHORTEST_WORD, len(word) - 1), len(word) * 0.35)
        return [label for label, count in counts.items() if count >= least and _has_run(fold(label), word)]


name_index = functools.lru_cache(maxsize=4)(NameIndex)


def _has_run(label: str, word: str) -> bool:
    size = min(len(word), SHORTEST_WORD + 1)
    return any(word[at : at + size] in label for at in range(len(word) - size + 1))
