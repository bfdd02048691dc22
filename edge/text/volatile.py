"""Lines of the system text that change from one request to the next, and so must come after all that does not."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from edge.text.passages import LIST_ITEM, LONGEST_MOVED, align, changed_length, split_passages, take_out

HOME_ASSISTANT_LINES = (
    r"You are in area \S",
    r"Current time is \S",
    r"(?i)(the )?(current (\w+ )?(date|time|day)\b|today\S*( date| is)|(date|time) is).{0,60}\d",  # any other clock
)
REMEMBERED_TEXTS = 16
LEAST_LIKENESS = 0.5
MOST_ALIGNED = 2000  # passages of a text that is compared with a longer or shorter one
MOST_MOVED = 16  # passages of one text
LEAST_GAIN = 200  # characters after a passage; for fewer it is not worth moving
CHANGES_TO_MOVE = 2  # a passage whose words change only once has been edited
TIME_OF_DAY = re.compile(r"(?<![\d:])[0-2]?\d:[0-5]\d(?!\d)")


def split_volatile(text: str, patterns: Sequence[str]) -> tuple[str, list[str]]:
    """The text without the lines that begin with a match, and those lines."""
    kept: list[str] = []
    moved: list[str] = []
    for line in text.split("\n"):
        (moved if any(re.match(pattern, line.strip()) for pattern in patterns) else kept).append(line)
    return ("\n".join(kept).rstrip(), [line.strip() for line in moved]) if moved else (text, [])


class VolatileLines:
    """Finds them by the patterns, and by comparing each system text with the last one like it.

    Without any pattern, nothing is moved.
    """

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._known: list[_KnownText] = []  # the latest last

    def split(self, text: str, is_followed: bool) -> tuple[str, list[str]]:
        """The text without them, and the lines. `is_followed` says that tools or examples come after the text."""
        if not self._patterns:
            return text, []
        text, matched = split_volatile(text, self._patterns)
        passages = split_passages(text)
        places = self._learn(passages).volatile
        if not places or not (is_followed or _length_after(passages, min(places), places) >= LEAST_GAIN):
            return text, matched
        kept, moved = take_out(passages, places)
        return kept, [*matched, *moved]

    def _learn(self, passages: list[str]) -> "_KnownText":
        """A longer or shorter text may be another client's, so it is remembered beside the one that it resembles."""
        as_long = {each: each.likeness(passages) for each in self._known if len(each.passages) == len(passages)}
        known = max(as_long, key=as_long.__getitem__, default=None)
        relatives = (
            each for each in reversed(self._known) if each not in as_long and each.likeness(passages) > LEAST_LIKENESS
        )
        if known and as_long[known] > LEAST_LIKENESS:
            self._known.remove(known)
            known.update(passages)
        elif relative := next(relatives, None):
            known = relative.resized(passages)
        else:
            known = _KnownText(passages, _likely_clock(passages))
        self._known = [*self._known, known][-REMEMBERED_TEXTS:]
        return known


@dataclass(eq=False)
class _KnownText:
    passages: list[str]  # as last seen
    volatile: set[int]
    changes: Counter[int] = field(default_factory=Counter)

    def likeness(self, passages: list[str]) -> float:
        """The share of the text that has stayed in its place, numbers aside."""
        if len(passages) == len(self.passages):
            pairs = list(zip(self.passages, passages, strict=True))
        elif max(len(passages), len(self.passages)) <= MOST_ALIGNED:
            runs = align(self.passages, passages)
            pairs = [(_joined(self.passages, old), _joined(passages, new)) for old, new in runs]
        else:
            return 0
        return 1 - sum(changed_length(*pair) for pair in pairs) / max(1, sum(max(map(len, pair)) for pair in pairs))

    def update(self, passages: list[str]) -> None:
        """To a text with as many passages."""
        pairs = enumerate(zip(self.passages, passages, strict=True))
        self.passages = passages
        self._note_changes({at: not changed_length(old, new) for at, (old, new) in pairs if old != new})

    def resized(self, passages: list[str]) -> "_KnownText":
        """What carries over to a text with more or fewer passages. Only its numbers and its lists teach anything."""
        known, changed = _KnownText(passages, _likely_clock(passages)), dict[int, bool]()
        for old, new in align(self.passages, passages):
            is_list = all(LIST_ITEM.fullmatch(passages[at]) for at in new)
            if not old and old.start and LIST_ITEM.fullmatch(self.passages[old.start - 1]):
                old = range(old.start - 1, old.start)  # an added item takes after the one above it
            before, after = _joined(self.passages, old), _joined(passages, new)
            is_renumbered = not changed_length(before, after)
            if is_list or len(old) == len(new):
                known.volatile.update(new if self.volatile.intersection(old) else ())
                known.changes.update(dict.fromkeys(new, max((self.changes[at] for at in old), default=0)))
            if before != after and (is_list or is_renumbered):
                changed |= dict.fromkeys(new, is_renumbered and not is_list)
        known._note_changes(changed)
        return known

    def _note_changes(self, is_only_in_numbers: dict[int, bool]) -> None:
        """More changes than can be moved are a rewrite, and teach nothing."""
        for at, is_renumbered in is_only_in_numbers.items() if len(is_only_in_numbers) <= MOST_MOVED else ():
            self.changes[at] += 1
            if (is_renumbered or self.changes[at] >= CHANGES_TO_MOVE) and len(self.volatile) < MOST_MOVED:
                self.volatile.add(at)
        movable = sorted(at for at in self.volatile if len(self.passages[at].strip()) <= LONGEST_MOVED)
        self.volatile = set(movable[:MOST_MOVED])


def _joined(passages: list[str], places: range) -> str:
    return "".join(passages[places.start : places.stop])


def _likely_clock(passages: list[str]) -> set[int]:
    """A first guess, which spares the second request its prefill: the only line with a time of day."""
    places = {at for at, passage in enumerate(passages) if TIME_OF_DAY.search(passage)}
    if len(places) != 1:
        return set()
    line = passages[at := min(places)].strip()
    is_plain = len(line) <= LONGEST_MOVED and "\n" not in line and len(TIME_OF_DAY.findall(line)) == 1
    return places if is_plain and _length_after(passages, at, places) >= LEAST_GAIN else set()


def _length_after(passages: list[str], start: int, without: set[int]) -> int:
    return sum(len(passage) for at, passage in enumerate(passages) if at > start and at not in without)
