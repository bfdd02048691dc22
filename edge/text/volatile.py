"""Lines of the system text that change from one request to the next, and so must come after all that does not."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

HOME_ASSISTANT_LINES = (
    r"You are in area \S",
    r"Current time is \S",
    r"(?i)(the )?(current (\w+ )?(date|time|day)\b|today\S*( date| is)|(date|time) is).{0,60}\d",  # any other clock
)
REMEMBERED_TEXTS = 16
MOST_MOVED = 16  # passages of one text
LONGEST_MOVED = 400  # characters
LEAST_GAIN = 200  # characters after a passage; for fewer it is not worth moving
CHANGES_TO_MOVE = 2  # a passage whose words change only once has been edited
DIGITS = re.compile(r"\d+")
TIME_OF_DAY = re.compile(r"(?<![\d:])[0-2]?\d:[0-5]\d(?!\d)")
SENTENCE_END = re.compile(r"(?<=[.!?] )|(?<=。)")
CLOSERS = ("}", "]", "</")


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
        passages = _passages(text)
        places = self._learn(passages).volatile
        if not places or not (is_followed or _length_after(passages, min(places), places) >= LEAST_GAIN):
            return text, matched
        kept = "".join(passage for at, passage in enumerate(passages) if at not in places)
        return kept.strip("\n"), [*matched, *(passages[at].strip() for at in sorted(places))]

    def _learn(self, passages: list[str]) -> "_KnownText":
        known = max(self._known, key=lambda each: each.likeness(passages), default=None)
        if known and known.likeness(passages) > 0.5:
            self._known.remove(known)
            known.update(passages)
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
        if len(passages) != len(self.passages):
            return 0
        pairs = list(zip(self.passages, passages, strict=True))
        return 1 - sum(_changed_length(*pair) for pair in pairs) / max(1, sum(max(map(len, pair)) for pair in pairs))

    def update(self, passages: list[str]) -> None:
        """More changes than can be moved are a rewrite, and teach nothing."""
        changed = [at for at, (old, new) in enumerate(zip(self.passages, passages, strict=True)) if old != new]
        for at in changed if len(changed) <= MOST_MOVED else ():
            self.changes[at] += 1
            is_volatile = self.changes[at] >= CHANGES_TO_MOVE or not _changed_length(self.passages[at], passages[at])
            if is_volatile and len(self.volatile) < MOST_MOVED:
                self.volatile.add(at)
        self.volatile = {at for at in self.volatile if len(passages[at].strip()) <= LONGEST_MOVED}
        self.passages = passages


def _passages(text: str) -> list[str]:
    """What can be moved and keep its meaning: a line with all that is indented under it, or a long line's sentence."""
    lines = [f"{line}\n" for line in text.split("\n")]
    margin = min((_indent(line) for line in lines[1:] if line.strip()), default=0)  # the first may have been trimmed
    blocks: list[list[str]] = []
    for line in lines:
        if blocks and line.strip() and (_indent(line) > margin or line.lstrip().startswith(CLOSERS)):
            blocks[-1].append(line)
        else:
            blocks.append([line])
    passages: list[str] = []
    for block in blocks:
        is_paragraph = len(block) == 1 and len(block[0]) > LONGEST_MOVED
        passages += [*SENTENCE_END.split(block[0][:-1]), "\n"] if is_paragraph else ["".join(block)]
    return passages


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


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


def _changed_length(old: str, new: str) -> int:
    """Of all between their common start and their common end, with any number taken as equal to any other."""
    if old == new:
        return 0
    old, new = DIGITS.sub("0", old), DIGITS.sub("0", new)
    start = len(os.path.commonprefix([old, new]))  # noqa: RUF071
    end = len(os.path.commonprefix([old[start:][::-1], new[start:][::-1]]))  # noqa: RUF071
    return max(len(old), len(new)) - start - end
