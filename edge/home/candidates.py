"""The calls that one clause of the model's reading may stand for, such as "set hall lamp to 30"."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from edge.api.messages import FunctionCall
from edge.home.actions import Action, Toolbox
from edge.home.house import Entity, House
from edge.home.targets import Phrase, Target, selectors
from edge.home.values import argument
from edge.home.words import has_all, has_word, words_of

# What may follow the verb.
FORMS = (
    re.compile(r' "(?P<value>.+)"(?P<named>.*)'),
    re.compile(r"(?P<named>.*?)(?: to| at)? (?P<value>-?\d\S*(?:%| percent| degrees))"),
    re.compile(r"(?P<named>.*) (?:to|at) (?P<value>-?\d\S*)"),
)
SETTING = re.compile(r"(?P<named>.*) to (?P<value>.+)")
SHUTTING_VERBS = ("lock", "close", "turn off", "stop")
SLOT_WORDS = ("brightness", "color", "speed", "position", "temperature", "volume", "level", "humidity", "list")


class Candidate(NamedTuple):
    verb: str
    target: Target
    calls: tuple[FunctionCall, ...]

    @property
    def opens(self) -> bool:
        """Whether it may leave a lock, a cover or a valve more open than it was."""
        return self.target.is_guarded and (self.verb not in SHUTTING_VERBS or "position" in self.calls[0].arguments)


class Clause:
    def __init__(self, verb: str, rest: str, house: House, toolbox: Toolbox, said: str) -> None:
        """`said` is the user's own text."""
        self.verb, self.text = verb, verb + rest
        named, self.value = _parts(verb, rest)
        self.phrase = Phrase(named, house, SLOT_WORDS if self.value else ())
        self.candidates: list[Candidate] = []
        self.is_described = False  # the house accounts for every word of the phrase
        self._house, self._said, self._said_words = house, said, words_of(said)
        actions = [action for action in toolbox.actions if verb in action.verbs and self._takes_value(action)]
        slot_words = [word for word in words_of(named) if word in SLOT_WORDS]
        self._add_candidates([each for each in actions if any(word in each.about for word in slot_words)] or actions)

    @property
    def is_plain(self) -> bool:
        """Whether it spells out one candidate, so that there is nothing left to weigh."""
        return self.is_described and len(self.candidates) == 1

    def _takes_value(self, action: Action) -> bool:
        if not action.slot or not self.value:
            return not action.slot and not self.value
        return argument(action, self.value, self._said) is not None

    def _add_candidates(self, actions: Sequence[Action]) -> None:
        domains = dict.fromkeys(domain for action in actions for domain in action.domains)
        able = [entity for entity in self._house.entities if entity.domain in domains]
        if described := self.phrase.describes(able):
            self.is_described = True
            each_domain = (self.phrase.choose([each for each in described if each.domain == d]) for d in domains)
            targets = [target] if (target := self.phrase.choose(described)) else list(filter(None, each_domain))
        else:
            # If the model has translated the name, the user's own words may still have it.
            is_translated = not has_all(self._said_words, self.phrase.words)
            spoken = [
                each
                for each in able
                if is_translated and any(has_all(self._said_words, name) for name in each.name_words)
            ]
            unguarded = [each for each in (*spoken, *self.phrase.resembles(able)) if not each.is_guarded]
            here = [each for each in unguarded if self._house.speaker_area in each.areas]
            targets = [Target((each,)) for each in dict.fromkeys(here or unguarded)] + self._floors(able)
        for target in targets:
            action = next(action for action in actions if target.domain in action.domains)
            setting = {action.slot: argument(action, self.value, self._said)} if action.slot else {}
            reaching = selectors(target, self._house, action.function)
            calls = tuple(FunctionCall(name=action.function.name, arguments=each | setting) for each in reaching)
            if calls and (self.verb != "unlock" or len(target.entities) == 1):
                self.candidates.append(Candidate(self.verb, target, calls))

    def _floors(self, able: Sequence[Entity]) -> list[Target]:
        """The list of entities has no floors, so the user's own words must name one."""
        *place, kind = self.phrase.words or ("",)
        kin = tuple(each for each in able if has_word(words_of(each.domain), kind) and not each.is_guarded)
        is_floor = kin and self.phrase.is_plural and has_all(self._said_words, tuple(place))
        return [Target(kin, floor=" ".join(place))] if is_floor else []


def conjuncts(text: str, house: House) -> list[str]:
    """Splits " kitchen and hall lights" into " kitchen lights" and " hall lights", unless it is one name."""
    *firsts, last = re.split(r",? and(?= )|,(?= )", text)
    if '"' in text or not firsts or Phrase(text, house).describes(house.entities):
        return [text]
    thing = last.rpartition(" ")[2]
    areas = {words for entity in house.entities for words in entity.area_words}
    return [*(f"{each} {thing}" if Phrase(each, house).words in areas else each for each in firsts), last]


def _parts(verb: str, rest: str) -> tuple[str, str]:
    """The words that name the target, and the value."""
    if verb == "return":
        return rest.partition(" to ")[0], ""  # there is only one place to return to
    forms = (*FORMS, SETTING) if verb == "set" else FORMS
    found = next(filter(None, (form.fullmatch(rest) for form in forms)), None)
    return (found["named"], found["value"].strip()) if found else (rest, "")
