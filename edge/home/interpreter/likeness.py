"""Compares a house's names with a sentence: by their trigrams, through other endings, and through synonyms."""

import functools
import itertools
from collections import Counter, defaultdict

from edge.home.cues import find_cues, find_synonyms
from edge.home.intents import IntentTable
from edge.home.language import Language, fold, trigrams

LEAST_SHARE = 0.35  # any name has a few of a long sentence's trigrams
ONE_WORD = 0.65  # the likeness of a name that alone has a word of the sentence
OTHER_WORDS = 0.9  # what is left of a name's likeness, where it was said with another ending or a synonym
SHORTEST_WORD, SHORTEST_STEM, LONGEST_ENDING = 4, 5, 3


class NameIndex:
    def __init__(self, table: IntentTable, language: Language) -> None:
        self.language = language
        self.areas = {area for entity in table.entities for area in entity.areas}
        self.labels = self.areas | {name for entity in table.entities for name in entity.names}
        folded = {each: fold(each) for each in sorted(self.labels | set(map(table.description, table.runnable)))}
        parts = {label: trigrams(text) for label, text in folded.items()}
        counts = Counter(trigram for found in parts.values() for trigram in found)
        self._shares: dict[str, list[tuple[str, float]]] = defaultdict(list)
        for label, found in parts.items():
            total = sum(counts[each] ** -0.5 for each in sorted(found))
            for trigram in found:
                self._shares[trigram].append((label, counts[trigram] ** -0.5 / total))
        self._labels_of: dict[str, list[str]] = defaultdict(list)
        for label in sorted(self.labels):
            for word in dict.fromkeys(folded[label].split()):
                self._labels_of[word].append(label)
        self._synonyms = find_synonyms("  ".join(folded[label] for label in sorted(self.labels)), language)

    def likeness(self, folded: str) -> dict[str, float]:
        """From 0 to 1, for each name, area and description that the text has much of. Rare letters count more."""
        found = self._by_letters(folded)
        if others := self.other_words(folded):
            reworded = self._by_letters(" ".join([folded, *others]))
            found |= {label: max(found.get(label, 0), OTHER_WORDS * each) for label, each in reworded.items()}
        return found

    def having(self, word: str) -> list[str]:
        """The labels that have the word, or most of it."""
        if len(word) < SHORTEST_WORD:
            return [] if word in self.language.vocabulary or word.isdigit() else self._labels_of.get(word, [])
        counts = Counter(label for trigram in trigrams(word) for label, _ in self._shares.get(trigram, ()))
        least = max(min(SHORTEST_WORD, len(word) - 1), len(word) * 0.35)
        return [label for label, count in counts.items() if count >= least and _has_run(fold(label), word)]

    def other_words(self, folded: str) -> list[str]:
        """The house's own words for those that the text inflects, splits in two, or has a synonym of."""
        words = folded.split()
        joined = (first + second for first, second in itertools.pairwise(words))
        found = [word for word in joined if word in self._labels_of]
        unknown = [word for word in words if word not in self._labels_of and len(word) >= SHORTEST_STEM]
        found += (own for word in unknown for own in self._labels_of if _is_form_of(word, own))
        for key, said in find_synonyms(folded, self.language).items():
            found += sorted(own) if (own := self._synonyms.get(key, set())).isdisjoint(said) else ()
        return found

    def lacks(self, folded: str) -> bool:
        """Whether the text has a word for a room or an appliance that the house has no word for."""
        absent = (said for key, said in find_synonyms(folded, self.language).items() if key not in self._synonyms)
        return any(not any(map(self.having, words.split())) for said in absent for words in said)

    def _by_letters(self, folded: str) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for trigram in sorted(trigrams(folded)):
            for label, share in self._shares.get(trigram, ()):
                totals[label] += share
        found = {label: round(total**1.5, 3) for label, total in totals.items() if total >= LEAST_SHARE}
        for word in folded.split():
            is_verb = word not in self._labels_of and find_cues(word, self.language)  # "make" names no Coffee Maker
            having = [] if is_verb else self.having(word)
            found |= {label: max(found.get(label, 0), ONE_WORD / len(having) ** 0.5) for label in having}
        return found


name_index = functools.lru_cache(maxsize=16)(NameIndex)


def _has_run(label: str, word: str) -> bool:
    size = min(len(word), SHORTEST_WORD + 1)
    return any(word[at : at + size] in label for at in range(len(word) - size + 1))


def _is_form_of(word: str, own: str) -> bool:
    """It adds an ending, or changes one. A short stem would take "Marta" for "Martin"."""
    stem = next((at for at, pair in enumerate(zip(word, own, strict=False)) if pair[0] != pair[1]), None)
    stem = min(len(word), len(own)) if stem is None else stem
    is_kept = stem == len(own) >= SHORTEST_WORD or stem >= max(SHORTEST_STEM, len(own) - 2)
    return is_kept and len(word) - stem <= LONGEST_ENDING
