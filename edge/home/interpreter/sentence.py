"""What can be told of a sentence without the model: the names, cues, numbers and times in it."""

import functools
import itertools
import re
from collections.abc import Sequence

from edge.home.cues import (
    TIME_CUES,
    Quantity,
    find_cues,
    find_kinds,
    find_listed,
    find_quantities,
    find_shares,
    split_at,
    without_shares,
)
from edge.home.intents import DURATION
from edge.home.interpreter.likeness import ONE_WORD, NameIndex, name_index
from edge.home.language import QUESTION_MARKS, fold
from edge.home.situation import MAX_SAID, Situation
from edge.home.steps import SECONDS_OF, Step

WELL_NAMED, PARTLY_NAMED = 0.7, 0.4
SENTENCE_END = re.compile(rf"(?<=[.!。{QUESTION_MARKS}])\s")
CLAUSE_END, MOST_CLAUSES = re.compile(r"(?<=[,;.]) |(?<=[\uff0c、。])"), 16
ACTING_CUES = {
    "on", "off", "open", "close", "lock", "unlock", "more", "less", "pause", "resume", "next", "mute", "play", "clean",
    "add", "complete", "cancel", "undo",
}  # fmt: skip
FEW_WORDS = 3
PLAIN_VERBS = {"on", "off", "open", "close", "lock", "unlock", "more", "less"}  # of which a correction keeps the last
CLOCK_TIME = re.compile(r"\d:\d\d")
PUNCTUATION = '.,;:!?¿¡"\u201c\u201d«»'


class Sentence:
    def __init__(self, text: str, names: NameIndex, about: str = "") -> None:
        """`about` is further text that may name the device."""
        language = self.language = names.language
        self._text, self._names, self._folded = text, names, fold(f"{about} {text}")
        *before, last = split_at("correction", self._folded, language)
        self.likeness = names.likeness(self._folded)
        corrected = names.likeness(last) if before else {}
        if any(each >= WELL_NAMED for each in corrected.values()):
            self.likeness = corrected
        self.areas = {area for area in names.areas if self.likeness.get(area, 0) >= WELL_NAMED}
        self.near_areas = sorted(area for area in names.areas if self.likeness.get(area, 0) >= PARTLY_NAMED)
        plain = text.lower()  # without names, so that "Bedroom 2" gives no number, and "Door Lock" no verb
        for label in sorted((each.lower() for each in self.likeness if " " in each), key=len, reverse=True):
            plain = plain.replace(label, " ")
        self.cues, self.kinds = find_cues(fold(plain), language), find_kinds(self._folded, language)
        if before and (
            verbs := {cue for cue, each in find_cues(last.strip(), language).items() if each == 1} & PLAIN_VERBS
        ):
            self.cues = {cue: each for cue, each in self.cues.items() if cue not in PLAIN_VERBS - verbs}
        self.cues |= {"later": 1} if CLOCK_TIME.search(plain) else {}
        self._shares = find_shares(fold(plain), language)
        lists = (find_listed(fold(plain), language, name) for name in ("color", "color_temperature_names"))
        is_for_a_light = "light" in self.kinds or not self.kinds
        self.colours = [each for found in lists for each in found if is_for_a_light and each != "black"]  # that is dark
        self._quantities = self._corrected_quantities(without_shares(plain, language))

    @functools.cached_property
    def clauses(self) -> list["Sentence"]:
        clauses: list[Sentence] = []
        link = ""
        for is_and, run in itertools.islice(itertools.groupby(self._text.split(), self._is_and), MOST_CLAUSES):
            if is_and:
                link = " ".join(run)
                continue
            for text in filter(str.strip, CLAUSE_END.split(" ".join(run), MOST_CLAUSES)):
                clause = Sentence(text, self._names)
                if clauses and clause._continues(clauses[-1], link):
                    clause = Sentence(f"{clauses.pop()._text} {link} {text}", self._names)
                clauses.append(clause)
                link = ""
        return clauses

    def part(self, clauses: Sequence["Sentence"]) -> "Sentence":
        return clauses[0] if len(clauses) == 1 else Sentence(" ".join(each._text for each in clauses), self._names)

    @property
    def is_command(self) -> bool:
        """Whether it has a verb or a value. The words for adding to a list, such as "put", say too little."""
        return bool(self.numbers or self.colours or any(self.cues.get(cue) == 1 for cue in ACTING_CUES - {"add"}))

    @property
    def has_device(self) -> bool:
        return bool(self.kinds) or any(each >= ONE_WORD for each in self.likeness.values())

    @property
    def has_a_whole_name(self) -> bool:
        """Of anything but an area."""
        return any(map(self.has, self.likeness.keys() - self.areas))

    @functools.cached_property
    def names_an_absent_thing(self) -> bool:
        return self._names.lacks(fold(self._text))

    @property
    def shares(self) -> list[int]:
        """Not the half of "half an hour"."""
        return [] if self.has_time else self._shares

    @property
    def clock_numbers(self) -> list[float]:
        return [each.number for each in self._quantities if each.unit in (None, "hours") and "later" in self.cues]

    @functools.cached_property
    def numbers(self) -> list[float]:
        """Those that are no time. A spelt "one" is too often an article."""
        units = ("percent", "degrees") if "later" in self.cues else ("percent", "degrees", None)
        plain = (each for each in self._quantities if each.unit in units)
        least = 0 if 50 in self._shares and self.has_unit("degrees") else 1  # "one and a half degrees"
        return [each.number for each in plain if each.is_digits or each.number > least or (each.unit and each.number)]

    @functools.cached_property
    def times(self) -> list[Quantity]:
        """ "A second" is a manner of speaking."""
        timed = (each for each in self._quantities if each.unit in SECONDS_OF)
        return [each for each in timed if each.unit != "seconds" or each.is_digits or each.number > 1]

    @property
    def has_time(self) -> bool:
        return bool(self.times or self.cues.keys() & {*TIME_CUES})

    @property
    def is_in_doubt(self) -> bool:
        """Whether it may be no request at all."""
        return any(self.cues.get(cue) == 1 for cue in ("negation", "remark", "question"))

    @functools.cached_property
    def strange(self) -> list[str]:
        """The words that neither the language's data nor the house has."""
        return [word for word in fold(self._text).split() if not self._is_known(word)]

    @functools.cached_property
    def qualifies_a_device(self) -> bool:
        """Whether a strange word stands by a word for a device, as in "the attic light" or "the light in the attic".

        Among other strange words it is more likely a manner of speaking.
        """
        if not self.has(" ".join(self.strange)) or len(self.strange) > 2:
            return False
        words = fold(self._text).split()
        for at, word in enumerate(words):
            is_verb = not find_cues(word, self.language).keys() <= {"lock", "unlock"}
            if (find_kinds(word, self.language) and not is_verb) or self._names.having(word):
                after = next((each for each in words[at + 1 : at + 4] if len(each) > 3 or each in self.strange), "")
                if after in self.strange or (at and words[at - 1] in self.strange):
                    return True
        return False

    def has(self, text: str) -> bool:
        return f" {fold(text)} " in f" {self._folded} "

    @property
    def asks(self) -> bool:
        return "question" in self.cues or any(mark in self._text for mark in QUESTION_MARKS)

    def has_unit(self, unit: str) -> bool:
        return any(each.unit == unit for each in self._quantities)

    def accounts_for(self, steps: Sequence[Step]) -> bool:
        """Whether the steps have a number that was said, if any was, and no other time than was said."""
        values = {int(step.value) for step in steps if isinstance(step.value, int | float) and step.slot != DURATION}
        times = {
            seconds for step in steps for seconds in (step.delay, step.value if step.slot == DURATION else 0) if seconds
        }
        is_free = any(isinstance(step.value, str) or step.clock or step.more for step in steps)
        is_free |= bool(values and self.cues.keys() & {"more", "less"})  # the model may have done the sum
        has_number = (
            not self.numbers or is_free or (times and not values) or not values.isdisjoint(map(int, self.numbers))
        )
        return bool(has_number) and (not self.times or len(times) != 1 or times <= set(self.durations()))

    def durations(self) -> list[int]:
        """In seconds: all the times together, or else each one, with what "half" and "quarter" may do to them."""
        parts = [round((each.number or 1) * SECONDS_OF[str(each.unit)]) for each in self.times]
        if len(parts) == 1 and (shares := [share for share in self._shares if share in (25, 50, 75)]):
            size, count = SECONDS_OF[str(self.times[0].unit)], self.times[0].number
            fraction = size * shares[0] // 100
            return [parts[0] + fraction] if count > 1 and shares[0] != 75 else [fraction, size + fraction]
        if len(parts) == 1 and self.numbers and self.times[0].unit == "hours":
            return [parts[0], parts[0] + int(self.numbers[-1]) * 60]
        is_one = len({each.unit for each in self.times}) == len(parts) > 0
        return [sum(parts)] if is_one else parts or [int(number * 60) for number in self.numbers]

    def free_texts(self, as_items: bool) -> list[str]:
        """From its first strange word to its last, which is where an item or a title would stand."""
        words = self._text.split()
        places = [at for at, word in enumerate(words) if not all(map(self._is_known, fold(word).split()))]
        span = words[places[0] : places[-1] + 1] if places else []
        runs = itertools.groupby(span, self._is_and)
        items = ", ".join(" ".join(run).strip(PUNCTUATION) for is_and, run in runs if not is_and)
        return [text for text in dict.fromkeys([items] * as_items + [" ".join(span).strip(PUNCTUATION)]) if text]

    def _continues(self, before: "Sentence", link: str) -> bool:
        """Whether it is only a value, a time or a few words, such as "don't". `link` is any "and" before it."""
        words = self._text.split()
        if link and before.numbers and 50 in find_shares(fold(" ".join([link, *words[:2]])), self.language):
            return True
        has_verb = self.cues.keys() & ACTING_CUES and self.cues.get("negation") != 1
        has_value = self._quantities or self._shares or self.colours or self.has_time
        return not (has_verb or self.has_device) and bool(has_value or len(words) <= FEW_WORDS)

    def _corrected_quantities(self, text: str) -> list[Quantity]:
        """In "twenty degrees, no wait, nineteen", the last takes the place and the unit of the one before."""
        quantities, words = find_quantities(text, self.language), text.split()
        *before, last = split_at("correction", fold(text), self.language)
        if not before or len(quantities) < 2:
            return quantities
        endings = (" ".join(words[at:]) for at in reversed(range(len(words))))
        later = find_quantities(
            next((each for each in endings if len(fold(each)) >= len(last.strip())), ""), self.language
        )
        if len(later) != 1 or not (later[0].is_digits or later[0].number > 1):
            return quantities
        *kept, old, new = quantities
        is_alike = None in (old.unit, new.unit) or (old.unit in SECONDS_OF) == (new.unit in SECONDS_OF)
        return [*kept, new._replace(unit=new.unit or old.unit)] if is_alike else quantities

    def _is_and(self, word: str) -> bool:
        return "and" in find_cues(fold(word), self.language)

    def _is_known(self, word: str) -> bool:
        language = self.language
        is_plain = len(word) < 3 or word.isdigit() or word in language.vocabulary or word in language.listed("color")
        return bool(
            is_plain
            or self._names.having(word)
            or self._names.other_words(word)
            or find_cues(word, language)
            or find_kinds(word, language)
            or find_quantities(word, language)
        )


def sentences_of(situation: Situation) -> tuple[Sentence, Sentence, bool]:
    """The user's, or the offer that it says yes to; the exchange before; and whether that ended in a question."""
    language, previous = situation.language, situation.previous
    names = name_index(situation.table, language)
    is_answer = previous.reply[-1:] in (*QUESTION_MARKS, language.phrases.question[-1])
    asked = previous.reply[-MAX_SAID:] if is_answer else ""
    said = Sentence(situation.said, names)
    if asked and situation.answer == "yes":
        said = Sentence(SENTENCE_END.split(asked)[-1], names, about=asked)
        said.cues.pop("question", None)
    earlier = Sentence((previous.said or "")[:MAX_SAID], names, about=previous.reply[-MAX_SAID:])
    if not asked:
        earlier.cues, earlier.kinds = {}, set()
    return said, earlier, bool(asked)
