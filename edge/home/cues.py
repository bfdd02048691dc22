"""Finds the words of a language's file in a folded text: cues, kinds of device, and numbers with their units."""

import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from unicode_rbnf import FormatPurpose, RbnfEngine

from edge.home.language import Language, fold
from edge.home.steps import SECONDS_OF

TIME_CUES = ("hours", "minutes", "later")
FRAMING_CUES = ("condition", "later", "lasting", "all", "except", "and", "question", "remark", "negation")
UNITS = (*SECONDS_OF, "percent", "degrees")
OVERLAPPED = 0.4  # the strength of a cue whose words a longer one has used
DIGITS = re.compile(r"(?<![\d.,])\d{1,9}(?:[.,]\d{1,2})?(?!\d)")
SYMBOLS = {"%": "percent", "°": "degrees"}
LONGEST_SPELT = 120

Span = tuple[int, int]


class Quantity(NamedTuple):
    number: float
    unit: str | None
    is_digits: bool = False


class _Entry(NamedTuple):
    pattern: re.Pattern[str]
    meanings: list[str]


def prepare_cues(language: Language) -> None:
    """Parses and compiles all that a sentence is compared with."""
    _ = language.vocabulary
    for table in ("cues", "kinds", "shares", "synonyms", "units", "numbers"):
        _entries(language, table)


def find_cues(folded: str, language: Language) -> dict[str, float]:
    """Each cue that the text has, with its strength."""
    strengths: dict[str, float] = {}
    used: list[Span] = []
    neutral: list[Span] = []
    for entry in _entries(language, "cues"):
        for found in entry.pattern.finditer(folded):
            spans = [found.span(group + 1) for group in range(entry.pattern.groups)]
            is_new = not any(_overlap(span, other) for span in spans for other in used)
            is_void = any(_overlap(span, other) for span in spans for other in neutral)
            used += spans if is_new else []
            neutral += spans if is_new and "neutral" in entry.meanings else []
            for meaning in (each for each in entry.meanings if not (is_void and each in FRAMING_CUES)):
                strengths[meaning] = max(strengths.get(meaning, 0), 1 if is_new else OVERLAPPED)
    return strengths


def split_at(cue: str, folded: str, language: Language) -> list[str]:
    for entry in _entries(language, "cues"):
        folded = entry.pattern.sub("|", folded) if cue in entry.meanings else folded
    return folded.split("|")


def find_kinds(folded: str, language: Language) -> set[str]:
    return {kind for entry in _entries(language, "kinds") if entry.pattern.search(folded) for kind in entry.meanings}


def find_shares(folded: str, language: Language) -> list[int]:
    """The percentages that words such as "half" stand for."""
    return [
        int(each) for entry in _entries(language, "shares") if entry.pattern.search(folded) for each in entry.meanings
    ]


def without_shares(text: str, language: Language) -> str:
    """So that "three quarters" gives no three."""
    folded = fold(text)
    for entry in _entries(language, "shares"):
        found = entry.pattern.search(folded) if " " in entry.pattern.pattern else None
        words = found[0].split() if found else []
        if len(words) > 1 and (numbers := find_quantities(words[0], language)) and numbers[0].number:
            text = " ".join(word for word in re.split(r"[\s-]", text) if fold(word) != words[0])
            folded = fold(text)
    return text


def find_synonyms(folded: str, language: Language) -> dict[str, set[str]]:
    """For each room or appliance that the text has a word for, those words."""
    words: dict[str, set[str]] = {}
    for entry in _entries(language, "synonyms"):
        for found in entry.pattern.finditer(folded):
            words.setdefault(entry.meanings[0], set()).add(found[0])
    return words


def find_listed(folded: str, language: Language, name: str) -> list[object]:
    """The values of one of Home Assistant's lists."""
    return [value for said, value in language.listed(name).items() if said and _pattern(said).search(folded)]


def find_quantities(text: str, language: Language) -> list[Quantity]:
    """In digits or spelt out, each with the unit that follows it. A unit with no number has the number 0."""
    for symbol, unit in SYMBOLS.items():
        text = text.replace(symbol, f" {unit} ")
    pieces, numbers = DIGITS.split(text), DIGITS.findall(text)
    quantities: list[Quantity] = []
    for at, piece in enumerate(map(fold, pieces)):
        marks: list[tuple[Span, float | str]] = []
        for entry in (*_entries(language, "units"), *_entries(language, "numbers")):
            for found in entry.pattern.finditer(piece):
                if not any(_overlap(found.span(), span) for span, _ in marks):
                    meaning = entry.meanings[0]
                    marks.append((found.span(), meaning if meaning in UNITS else float(meaning)))
        for _, mark in sorted(marks, key=lambda each: each[0]):
            if not isinstance(mark, str):
                quantities.append(Quantity(mark, None))
            elif quantities and quantities[-1].unit is None:
                quantities[-1] = quantities[-1]._replace(unit=mark)
            else:
                quantities.append(Quantity(0, mark))
        quantities += [Quantity(float(each.replace(",", ".")), None, True) for each in numbers[at : at + 1]]
    return quantities


@functools.cache
def _entries(language: Language, table: str) -> list[_Entry]:
    """Those of the most words first, then the longest."""
    cues = language.words.cues
    lists: Mapping[str, Sequence[str]]
    if table == "numbers":
        spelt, own = _spelt_numbers(language.code), {str(key): each for key, each in language.words.numbers.items()}
        lists = {number: [*spelt.get(number, ()), *own.get(number, ())] for number in spelt | own}
    elif table == "synonyms":
        lists = {key: [key, *entries] for key, entries in language.words.synonyms.items()}
    elif table == "units":
        lists = {unit: [*cues.get(unit, ()), *[unit] * (unit in SYMBOLS.values())] for unit in UNITS}
    else:
        lists = {str(key): entries for key, entries in getattr(language.words, table).items()}
    meanings: dict[str, list[str]] = {}
    for meaning, entries in lists.items():
        for entry in entries:
            meanings.setdefault(entry, []).append(meaning)
    ordered = sorted(meanings, key=lambda entry: (-len(fold(entry).split()), ".." in entry, -len(entry)))
    return [_Entry(_pattern(entry), meanings[entry]) for entry in ordered if fold(entry)]


def _spelt_numbers(code: str) -> dict[str, list[str]]:
    known = RbnfEngine.get_supported_languages()
    if not (found := next((each for each in (code.replace("-", "_"), code.partition("-")[0]) if each in known), None)):
        return {}
    engine, spelt = RbnfEngine.for_language(found), {}
    for number in range(LONGEST_SPELT + 1):
        forms = {fold(form) for form in engine.format_number(number, FormatPurpose.CARDINAL).text_by_ruleset.values()}
        spelt[str(number)] = [form + "*" * (len(form) > 9) for form in forms]  # some join "and a half" to it
    return spelt


@functools.lru_cache(maxsize=32_768)
def _pattern(entry: str) -> re.Pattern[str]:
    """Each part between gaps is a group."""
    is_unspaced = any(unicodedata.east_asian_width(c) == "W" or "THAI" in unicodedata.name(c, "") for c in entry)
    parts = []
    for part in entry.removeprefix("^").split(".."):
        words = (r"\w*".join(re.escape(fold(piece)) for piece in word.split("*")) for word in part.split())
        body = " ".join(filter(None, words))
        parts.append(f"({body})" if is_unspaced else rf"(?<!\w)({body})(?!\w)")
    return re.compile("^" * entry.startswith("^") + ".{0,60}?".join(parts))


def _overlap(first: Span, second: Span) -> bool:
    return first[0] < second[1] and second[0] < first[1]
