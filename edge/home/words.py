"""Compares names word by word, in any language."""

import os
import re
import unicodedata

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Chinese characters: each counts as a word
WORD = re.compile(rf"[{UNSPACED}]|\d+|[^\W\d_{UNSPACED}]+")
NUMBER = re.compile(r"(?:(?<!\w)-)?\d{1,9}(?:[.,]\d{1,9})?")
LONGEST_ENDING = 2

Words = tuple[str, ...]


def words_of(text: str) -> Words:
    """Without case, accents and punctuation."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return tuple(WORD.findall("".join(c for c in letters if not unicodedata.category(c).startswith("M"))))


def is_same_word(first: str, second: str) -> bool:
    """Whether they differ at most in a short ending, as a plural or a grammatical case does."""
    if first[:3] != second[:3] or first.isdigit():
        return first == second
    stem = len(os.path.commonprefix([first, second]))  # noqa: RUF071
    shorter, longer = sorted((len(first), len(second)))
    return longer - stem <= (LONGEST_ENDING if stem > 3 else 1) and (stem == shorter or stem > 3)


def has_word(words: Words, word: str) -> bool:
    return any(is_same_word(word, each) for each in words)


def has_all(words: Words, wanted: Words) -> bool:
    return bool(wanted) and all(has_word(words, word) for word in wanted)


def numbers_in(text: str) -> list[float]:
    return [float(number.replace(",", ".")) for number in NUMBER.findall(text)]
