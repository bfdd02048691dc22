"""Cuts a system text into passages that can be moved, compares two such texts, and takes passages out of one."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Set

LONGEST_MOVED = 400  # characters
DIGITS = re.compile(r"\d+")
SENTENCE_END = re.compile(r"(?<=[.!?] )|(?<=。)")
HEADING = re.compile(r"#+ .*|.*[:\uff1a]\**|\*\*.*\*\*")
OPENER = re.compile(r"<[^/<>][^<>]*>[^<]*|.*[{\[]")
CLOSERS = ("}", "]", "</")
LIST_ITEM = re.compile(r"\s*([-*•]|\d+[.)]) .*\n")


def split_passages(text: str) -> list[str]:
    """A line with all that is indented under it, or a long line's sentence."""
    lines = [f"{line}\n" for line in text.split("\n")]
    margin = min((_indent(line) for line in lines[1:] if line.strip()), default=0)  # the first may have been trimmed
    blocks: list[list[str]] = []
    is_open = False
    for line in lines:
        if blocks and line.strip() and (_indent(line) > margin or (is_open and _closes(line))):
            blocks[-1].append(line)
        else:
            blocks.append([line])
            is_open = _opens(line)
    passages: list[str] = []
    for block in blocks:
        is_paragraph = len(block) == 1 and len(block[0]) > LONGEST_MOVED
        passages += [*SENTENCE_END.split(block[0][:-1]), "\n"] if is_paragraph else ["".join(block)]
    return passages


def take_out(passages: list[str], places: Set[int]) -> tuple[str, list[str]]:
    """The text without those passages, and the passages. A value means nothing without its heading or its tags."""
    gone, copied = set(places), set[int]()
    for heading, body in _sections(passages):
        if not places.isdisjoint(body):
            (gone if places >= set(body) else copied).add(heading)
    for is_gone, run in itertools.groupby(range(len(passages)), frozenset(gone).__contains__):
        inside = list(run)
        before, after = inside[0] - 1, inside[-1] + 1
        while is_gone and before >= 0 and after < len(passages) and _encloses(passages[before], passages[after]):
            gone |= {before, after}
            before, after = before - 1, after + 1
    kept = "".join(passage for at, passage in enumerate(passages) if at not in gone)
    return kept.strip("\n"), [passages[at].strip() for at in sorted(gone | copied)]


def align(old: list[str], new: list[str]) -> Iterator[tuple[range, range]]:
    """The places that correspond, in linear time: one with one, or whole runs where passages came or went."""
    counts = Counter(old), Counter(new)
    places = {passage: at for at, passage in enumerate(new) if counts[0][passage] == counts[1][passage] == 1}
    anchors = [(at, places[passage]) for at, passage in enumerate(old) if passage in places]
    old_at = new_at = 0
    for old_end, new_end in [*anchors, (len(old), len(new))]:
        if new_end < new_at:
            continue
        old_stop, new_stop = min(old_end + 1, len(old)), min(new_end + 1, len(new))
        while old_end > old_at and new_end > new_at and not changed_length(old[old_end - 1], new[new_end - 1]):
            old_end, new_end = old_end - 1, new_end - 1
        is_even = old_end - old_at == new_end - new_at
        while old_at < old_end and new_at < new_end and (is_even or not changed_length(old[old_at], new[new_at])):
            yield range(old_at, old_at + 1), range(new_at, new_at + 1)
            old_at, new_at = old_at + 1, new_at + 1
        if not is_even:
            yield range(old_at, old_end), range(new_at, new_end)
        for before, after in zip(range(old_end, old_stop), range(new_end, new_stop), strict=True):
            yield range(before, before + 1), range(after, after + 1)
        old_at, new_at = old_stop, new_stop


def changed_length(old: str, new: str) -> int:
    """Of all between their common start and their common end, with any number taken as equal to any other."""
    if old == new:
        return 0
    old, new = DIGITS.sub("0", old), DIGITS.sub("0", new)
    start = len(os.path.commonprefix([old, new]))  # noqa: RUF071
    end = len(os.path.commonprefix([old[start:][::-1], new[start:][::-1]]))  # noqa: RUF071
    return max(len(old), len(new)) - start - end


def _sections(passages: list[str]) -> list[tuple[int, list[int]]]:
    """Each heading's place, with those of the paragraph or the list under it."""
    sections: list[tuple[int, list[int]]] = []
    body: list[int] | None = None
    for at, passage in enumerate(passages):
        ends_list = body and LIST_ITEM.match(passages[body[-1]]) and not LIST_ITEM.match(passage)
        if len(passage) <= LONGEST_MOVED and HEADING.fullmatch(passage.strip()):
            sections.append((at, body := []))
        elif ends_list or _closes(passage) or (body and not passage.strip()):
            body = None
        elif body is not None and passage.strip():
            body.append(at)
    return sections


def _encloses(first: str, last: str) -> bool:
    return _closes(last) and _opens(first)


def _opens(line: str) -> bool:
    return bool(OPENER.fullmatch(line.strip()))


def _closes(line: str) -> bool:
    return line.lstrip().startswith(CLOSERS)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
