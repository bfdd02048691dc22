"""All that is particular to a language: Home Assistant's sentences and responses, and our own file of words."""

import functools
import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any, Literal

import home_assistant_intents
from hassil.expression import Expression, Group, TextChunk
from hassil.intents import Intents, TextSlotList
from hassil.sample import sample_expression
from pydantic import BaseModel, ConfigDict

FILES = resources.files("edge.home") / "languages"
FALLBACK = "en"
QUESTION_MARKS = "?¿\uff1f\u061f\u037e"  # also the full-width, Arabic and Greek ones
VOICED_KANA = re.compile(".[\u3099\u309a]")  # the mark is no accent: it makes another word
Entries = dict[str, list[str]]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Phrases(_Table):
    question: str
    delayed: str
    either: str
    which: str
    which_value: str
    out_of_range: str
    which_item: str
    how_long: str
    when: str
    not_found: str
    cannot: str
    unchanged: str
    done: str
    failed: str
    failed_for: str
    partly: str
    no_reading: str
    no_media: str
    timer: str
    several: str


class Answers(_Table):
    yes: list[str]
    no: list[str]
    polite: list[str]


class LanguageFile(_Table):
    """A file of `languages/`."""

    name: str  # in English, as a model is told it
    unmatched_domains: list[str] = []  # for which Home Assistant's sentences cannot be trusted
    phrases: Phrases
    units: dict[str, tuple[str, str]]
    commands: dict[str, str]
    answers: Answers
    names: Entries
    shares: dict[int, list[str]] = {}
    numbers: dict[int, list[str]] = {}  # beyond the standard spellings
    cues: Entries = {}
    kinds: Entries = {}
    synonyms: Entries = {}
    examples: Entries = {}


def fold(text: str) -> str:
    """Without case, accents and punctuation."""
    parts = VOICED_KANA.sub(
        lambda kana: unicodedata.normalize("NFC", kana[0]), unicodedata.normalize("NFKD", text.casefold())
    )
    letters = (c for c in parts if unicodedata.category(c)[0] != "M")
    return " ".join("".join(c if c.isalnum() else " " for c in letters).split())


def trigrams(folded: str) -> set[str]:
    return {padded[at : at + 3] for word in folded.split() for padded in [f" {word} "] for at in range(len(word))}


class Language:
    def __init__(self, code: str) -> None:
        self.code = code
        own = next(each for each in (code, code.partition("-")[0], FALLBACK) if (FILES / f"{each}.toml").is_file())
        self.words = LanguageFile.model_validate(tomllib.loads((FILES / f"{own}.toml").read_text("utf-8")))
        self.phrases = self.words.phrases

    @functools.cached_property
    def sentences(self) -> Intents:
        return Intents.from_dict(self._source | {"language": self.code})

    @functools.cached_property
    def _source(self) -> dict[str, Any]:
        return home_assistant_intents.get_intents(self.code) or {"intents": {}}

    def response(self, intent: str, key: str) -> str | None:
        """Home Assistant's template."""
        template = self._source.get("responses", {}).get("intents", {}).get(intent, {}).get(key)
        return template if isinstance(template, str) else None

    def spoken(self, name: str) -> dict[str, Any]:
        """One of Home Assistant's lists, such as its colours: from what is said to the value."""
        found = self.sentences.slot_lists.get(name)
        values, rules = found.values if isinstance(found, TextSlotList) else [], self.sentences.expansion_rules
        return {
            said.strip(): each.value_out for each in values for said in sample_expression(each.text_in, None, rules)
        }

    @functools.cache  # noqa: B019 (languages are never unloaded)
    def listed(self, name: str) -> dict[str, Any]:
        """The same, folded."""
        return {fold(said): value for said, value in self.spoken(name).items()}

    def plain_answer(self, text: str) -> Literal["yes", "no"] | None:
        """None if it has any word beyond those for that answer and for being polite."""
        folded = fold(text).replace(" ", "")
        if self._answers["no"].fullmatch(folded):
            return "no"
        is_asking = any(mark in text for mark in QUESTION_MARKS)
        return "yes" if self._answers["yes"].fullmatch(folded) and not is_asking else None

    @functools.cached_property
    def vocabulary(self) -> frozenset[str]:
        """The words of its sentences and its file."""
        words, sentences = self.words, self.sentences
        templates = [s for each in sentences.intents.values() for data in each.data for s in data.sentences]
        texts = [t for each in (*templates, *sentences.expansion_rules.values()) for t in _texts(each.expression)]
        tables = (words.cues, words.kinds, words.examples, words.answers.model_dump())
        texts += (text for table in tables for entries in table.values() for text in entries)
        return frozenset(fold(re.sub(r"\{\w+\}", " ", " ".join([*texts, *sentences.skip_words]))).split())

    @functools.cached_property
    def trigrams(self) -> set[str]:
        return trigrams(" ".join(self.vocabulary))

    @functools.cached_property
    def _answers(self) -> dict[str, re.Pattern[str]]:
        def any_of(words: list[str]) -> str:
            return "|".join(re.escape(fold(word).replace(" ", "")) for word in words)

        answers = self.words.answers
        polite = any_of(answers.polite)
        return {
            answer: re.compile(f"(?:{polite}){{0,2}}(?:{any_of(words)})(?:{any_of(words)}|{polite}){{0,4}}")
            for answer, words in (("yes", answers.yes), ("no", answers.no))
        }


@functools.cache
def load_language(code: str) -> Language:
    return Language(code)


def languages_with_a_file() -> Iterator[Language]:
    codes = sorted(path.name.removesuffix(".toml") for path in FILES.iterdir())
    return map(load_language, dict.fromkeys((FALLBACK, *codes)))


def spoken_language(languages: Sequence[Language], texts: Sequence[str]) -> Language:
    """The one that knows most of their words. Each text counts half as much as the one after it."""
    if len(languages) == 1:
        return languages[0]
    scores: Counter[Language] = Counter(dict.fromkeys(languages, 0))
    for age, text in enumerate(map(fold, reversed(texts))):
        for parts, known, weight in ((text.split(), "vocabulary", 1.0), (trigrams(text), "trigrams", 0.2)):
            for part in parts:
                knowing = [each for each in languages if part in getattr(each, known)]
                scores.update(dict.fromkeys(knowing, weight / 2**age / max(1, len(knowing))))
    return max(languages, key=scores.__getitem__)


def _texts(expression: Expression) -> Iterator[str]:
    if isinstance(expression, TextChunk):
        yield expression.text
    elif isinstance(expression, Group):
        for item in expression.items:
            yield from _texts(item)
