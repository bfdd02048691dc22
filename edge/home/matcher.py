"""Reads a plain sentence with Home Assistant's own matcher, hassil, and no model."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hassil.intents import TextSlotList
from hassil.recognize import RecognizeResult, recognize_ranked

from edge.home.cues import TIME_CUES, find_cues, find_shares
from edge.home.house import Entity, Speaker, State
from edge.home.intents import (
    CLOCK,
    DURATION,
    SELECTORS,
    TIMERS,
    IntentTable,
    actions_of,
)
from edge.home.language import Language, fold
from edge.home.reach import UNLISTED, number_in, seconds_in, volume_change
from edge.home.steps import CHECK, RUN, SECONDS_OF, Step, meant_among

MAX_CHARACTERS = 300  # the matcher's time grows quickly with the length, and no plain sentence is longer
LONGEST_ARTICLE = 3
HERE = "\0here"  # stands for the speaker's area
QUESTIONS: dict[str, Entity | str | None] = {  # what each is about: that entity, that domain, or what the sentence says
    "HassGetState": None,
    "HassClimateGetTemperature": "climate",
    "HassGetWeather": "weather",
    "HassGetCurrentTime": CLOCK,
    "HassGetCurrentDate": CLOCK,
    "HassTimerStatus": TIMERS,
}
IN_ROOM_DOMAINS = ("light", "fan", "cover")  # with no target, the others mean one device


class Match(NamedTuple):
    step: Step
    language: Language
    result: RecognizeResult

    @property
    def is_bare(self) -> bool:
        """Home Assistant takes a name alone, or with its article, for "turn on"."""
        rest = fold(self.result.original_text)
        for text in (*(each.text for each in self.result.entities_list), *self.language.sentences.skip_words):
            rest = f" {rest} ".replace(f" {fold(text)} ", " ")
        return len(rest.replace(" ", "")) <= LONGEST_ARTICLE and not find_cues(rest.strip(), self.language)


@dataclass(frozen=True)
class Matcher:
    table: IntentTable
    speaker: Speaker
    languages: Sequence[Language]
    states: Mapping[Entity, State]
    _readings: dict[str, list[Match]] = field(default_factory=dict, init=False)

    def match(self, text: str) -> Match | None:
        """None unless the whole text is one sentence, with one meaning in all the languages."""
        found = self.readings(text)
        return found[0] if found and all(each.step == found[0].step for each in found) else None

    def readings(self, text: str) -> list[Match]:
        """The best that each language has, with any that are as good."""
        if text not in self._readings:
            self._readings[text] = self._read(text)
        return self._readings[text]

    def _read(self, text: str) -> list[Match]:
        found: list[Match] = []
        for language in self.languages if len(text) <= MAX_CHARACTERS and text.strip() else ():
            best = None
            for result in self._recognised(text, language):
                if best is not None and _rank(result) != best:
                    break
                if step := self._step(result, language):
                    found.append(Match(step, language, result))
                    best = _rank(result)
        return found

    def _recognised(self, text: str, language: Language) -> list[RecognizeResult]:
        said = fold(text).replace(" ", "")
        names, areas = (
            [each for key, each in listed if key in said] for listed in _lists(self.table, language)
        )  # all of a large house's would be slow
        lists: dict[str, Any] = {
            "name": TextSlotList.from_tuples(names, allow_template=False),
            "area": TextSlotList.from_tuples(areas, allow_template=False),
            "floor": TextSlotList.from_strings(filter(None, [self.speaker.floor]), allow_template=False),
        }
        context = {"area": {"value": HERE, "text": self.speaker.area or ""}}
        return recognize_ranked(
            text, language.sentences, lists, intent_context=context, language=language.code, best_slot_name="name"
        )

    def _step(self, result: RecognizeResult, language: Language) -> Step | None:
        intent, slots = result.intent.name, {name: each.value for name, each in result.entities.items()}
        slots = {name: value.strip() if isinstance(value, str) else value for name, value in slots.items()}
        if command := slots.pop("conversation_command", None):
            inner = replace(self, languages=[language]).match(command)
            is_plain = inner and inner.step.verb != CHECK and not inner.step.delay and inner.step.slot != DURATION
            return replace(inner.step, delay=seconds_in(slots)) if inner and is_plain and seconds_in(slots) else None
        if any(each.is_wildcard and self._hides_more(each.name, each.text, language) for each in result.entities_list):
            return None
        if any(
            each.value == 1 and not each.text.strip().isdigit() and each.name == "brightness"
            for each in result.entities_list
        ) and not find_shares(fold(result.original_text), language):
            return None  # as in "the hall one"
        if intent in QUESTIONS:
            return self._question(QUESTIONS[intent], slots, language)
        actions = actions_of(intent)
        if actions and (unlisted := UNLISTED.get(actions[0].domains)):
            slot = actions[0].slot
            more = tuple((key, _plain(value)) for key, value in slots.items() if key not in (*SECONDS_OF, slot))
            value = seconds_in(slots) if slot == DURATION else slots.get(slot or "")
            return Step(actions[0].verb, (unlisted,), slot, value, tuple(each for each in more if each[1] != HERE))
        return self._action(intent, slots, language) if actions else None

    def _action(self, intent: str, slots: dict[str, Any], language: Language) -> Step | None:
        values = {key: value for key, value in slots.items() if key not in (*SELECTORS, "media_class")}
        if intent == "HassVacuumCleanArea" and (area := slots.pop("area", None)):
            values["area"] = self.speaker.area if area == HERE else area
        implied = actions_of(intent)[0]
        entities = self._entities(slots, None if implied.is_toggle else implied.domains.split()[0], language)
        if (
            not entities
            or entities[0].domain in language.words.unmatched_domains
            or len(values) > 1
            or None in values.values()
        ):
            return None
        if entities[0].tool:
            return Step(RUN, tuple(entities)) if intent == "HassTurnOn" else None
        slot, value = next(iter(values.items()), (None, None))
        actions = [each for each in actions_of(intent, entities[0].domain) if each.slot == slot]
        if not actions:
            return None
        more: tuple[tuple[str, Any], ...] = ()
        if "floor" in slots and "name" not in slots:
            more = (("floor", slots["floor"]),)
        elif "device_class" in slots and "name" not in slots and slots["device_class"] in ("door", "garage", "gate"):
            more = (("device_class", (slots["device_class"],)),)  # we know it only from the name; this checks it
        if slot == "volume_step":
            verb, amount = volume_change(value)
            return Step(verb, tuple(entities), slot, amount, more)
        return Step(actions[0].verb, tuple(entities), slot, _plain(value), more)

    def _question(self, about: Entity | str | None, slots: dict[str, Any], language: Language) -> Step | None:
        if isinstance(about, Entity):
            is_plain = not slots.keys() - {"area"}
            return Step(CHECK, (about,)) if is_plain else None
        if about or "name" in slots:
            entities = self._entities(slots, about, language)
        else:
            area = self.speaker.area if slots.get("area") == HERE else slots.get("area")
            placed = self.table.house.in_area(area) if area else self.table.house.entities
            entities = [each for each in placed if each.domain == slots.get("domain") and "floor" not in slots]
        return Step(CHECK, tuple(entities)) if entities else None

    def _entities(self, slots: dict[str, Any], domain: str | None, language: Language) -> list[Entity]:
        """Empty unless the sentence leaves no doubt."""
        house, area = self.table.house, slots.get("area")
        if "name" in slots:
            entities = [each for each in slots["name"] if area in (None, HERE) or area in each.areas]
            return found if len(found := meant_among(entities, self.speaker)) == 1 else []
        domain = slots.get("domain", domain)
        entities = house.of_domain(domain or "")
        if "floor" in slots:
            return entities if domain in ("light", "fan") else []
        if kind := slots.get("device_class"):
            entities = [each for each in entities if self._device_class(each, language) == kind]
        if area == HERE:
            is_way_in = domain in ("lock", "valve") or kind in (None, "door", "garage", "gate", "window")
            here = [each for each in entities if self.speaker.area in each.areas]
            entities = (
                here if is_way_in and domain in ("lock", "valve", "cover") else meant_among(entities, self.speaker)
            )
        elif area:
            entities = [each for each in entities if area in each.areas]
        elif domain not in IN_ROOM_DOMAINS:
            entities = meant_among(entities, self.speaker)
        return entities if len(entities) == 1 or domain in IN_ROOM_DOMAINS else []

    def _device_class(self, entity: Entity, language: Language) -> str | None:
        """From a live context, or else from the longest word for one in its names."""
        if (state := self.states.get(entity)) and "device_class" in state.attributes:
            return state.attributes["device_class"]
        names, classes = fold(" ".join(entity.names)), language.listed("cover_classes")
        found = {word: kind for word, kind in classes.items() if word and word in names}
        kinds = {kind for word, kind in found.items() if not any(word != other and word in other for other in found)}
        return str(kinds.pop()) if len(kinds) == 1 else None

    def _hides_more(self, slot: str, text: str, language: Language) -> bool:
        """Free text may have swallowed a time, a second item or a device."""
        cues, folded = find_cues(fold(text), language), f" {fold(text)} "
        if slot in ("message", "conversation_command"):
            return False
        if slot == "item":
            return "and" in cues or "," in text
        labels = (label for entity in self.table.entities for label in (*entity.names, *entity.areas))
        return bool(cues.keys() & {*TIME_CUES, "condition"}) or any(f" {fold(each)} " in folded for each in labels)


Listed = list[tuple[str, tuple[Any, ...]]]  # each with its letters, which a sentence must have to match it


@functools.lru_cache(maxsize=16)
def _lists(table: IntentTable, language: Language) -> tuple[Listed, Listed]:
    """A name's value is the entities of one domain that have it."""
    names: dict[tuple[str, str], list[Entity]] = {}
    for entity in table.entities:
        for name in dict.fromkeys(name.lower() for name in entity.names):
            names.setdefault((name, entity.domain), []).append(entity)
    shortened: dict[tuple[str, str], list[Entity]] = {}
    for entity in table.entities:
        for name in dict.fromkeys(_without_domain_word(entity, language)):
            shortened.setdefault((name, entity.domain), []).append(entity)
    areas = {area.lower(): area for entity in table.entities for area in entity.areas}
    return (
        [
            (_letters(name), (name, tuple(each), {"domain": domain}))
            for (name, domain), each in (shortened | names).items()
        ],
        [(_letters(area), (area, value)) for area, value in areas.items()],
    )


def _without_domain_word(entity: Entity, language: Language) -> Iterator[str]:
    """ "Front door" for Front Door Lock."""
    for word in (entity.domain, *language.words.names[entity.domain]) if entity.domain in language.words.names else ():
        for name in map(str.lower, entity.names):
            short = (
                name.removesuffix(f" {word.lower()}")
                if name.endswith(f" {word.lower()}")
                else name.removeprefix(f"{word.lower()} ")
            )
            if short != name and fold(short):
                yield short.strip()


def _letters(text: str) -> str:
    return fold(text).replace(" ", "")


def _plain(value: Any) -> Any:
    return number_in(value) if isinstance(value, float) else value


def _rank(result: RecognizeResult) -> tuple[int, ...]:
    name = result.entities.get("name")
    length = len(name.text.strip()) if name and not name.is_wildcard else 0
    return length, sum(each.is_wildcard for each in result.entities_list), result.text_chunks_matched
