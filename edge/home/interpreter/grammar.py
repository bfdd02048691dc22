"""The lines that the model may write: `TARGET: VERB`, then a value and a time, as in `Fan: turn off in 10 minutes`."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from edge.home.house import Entity
from edge.home.intents import (
    ALL_TIMERS,
    CLOCK,
    DATE_TIME,
    DEGREES,
    DURATION,
    EVERYONE,
    KELVIN,
    TIMERS,
    WORDS_OF_SLOT,
    Action,
    IntentTable,
    slots_of,
)
from edge.home.steps import CHECK, RUN, Step, Value, action_of, split_duration

CHAT, UNKNOWN, UNDO, LEAVE = "chat", "not found", "undo", "leave"
EXCEPT, ON_FLOOR, NO_VALUE = "except", "on floor", "?"
NEXT, END, IN, FOR, AT, LATER, IF, BY, NAMED = ";", "\n", " in", " for", " at", " later", " if", " by", " named"
GROUPS = {
    "light": "lights", "fan": "fans", "cover": "blinds", "lock": "locks", "switch": "switches", "valve": "valves",
    "media_player": "speakers", "climate": "thermostats", "vacuum": "vacuums",
}  # fmt: skip
SINGULARS = {
    "fan": "fan", "media_player": "speaker", "climate": "thermostat", "vacuum": "vacuum", "lawn_mower": "mower",
    "todo": "list",
}  # fmt: skip
EVERYTHING = ("light", "switch", "fan", "media_player")
SPELLINGS = {"set": "set to"}
SYNONYMS = {  # that a model may write for a domain's own verb
    "cover": {"turn on": "open", "turn off": "close"},
    "valve": {"turn on": "open", "turn off": "close"},
    "vacuum": {"turn on": "start", "turn off": "dock", "stop": "dock"},
    "lawn_mower": {"turn on": "start", "turn off": "dock", "stop": "dock"},
    "media_player": {"stop": "pause"},
    "switch": {"start": "turn on", "stop": "turn off"},
    "fan": {"start": "turn on", "stop": "turn off"},
    "scene": {"run": "turn on", "activate": "turn on"},
    "button": {"press": "turn on"},
    "script": {"turn on": RUN, "start": RUN},
    TIMERS.domain: {"cancel": "stop"},
    ALL_TIMERS.domain: {"cancel": "stop"},
}
WHITES = {"candle light": 1900, "warm white": 2700, "cool white": 4000, "daylight": 6500}

Scope = Literal["named", "area", "any", "all", "except", "floor"]


@dataclass(frozen=True, eq=False)
class NamedTarget:
    label: str
    entities: tuple[Entity, ...]
    scope: Scope = "named"
    area: str | None = None


class SlotValue(NamedTuple):
    slot: str | None
    value: Value | None


@functools.lru_cache(maxsize=4)
def targets_of(table: IntentTable) -> dict[str, NamedTarget]:
    """By label. Entities that share a name share a target, and the verb tells them apart."""
    named: dict[str, list[Entity]] = {}
    for entity in table.entities:
        for label in dict.fromkeys((table.house.label(entity), *entity.names[1:])):
            named.setdefault(" ".join(label.split()), []).append(entity)
    targets = {each.label: each for each in _groups(table)}
    return targets | {label: NamedTarget(label, tuple(entities)) for label, entities in named.items()}


def verbs_of(domain: str, table: IntentTable) -> dict[str, str]:
    """From what the model writes to the verb, the domain's own first."""
    verbs = [action.verb for action in table.actions(domain)]
    if domain == TIMERS.domain:
        verbs += ["set", "stop"]  # so that a device without timers can say that it has none
    verbs += ["increase", "decrease"] * bool(table.level(domain))
    if domain in ("script", "Tool"):
        verbs = [RUN]
    synonyms = {written: verb for written, verb in SYNONYMS.get(domain, {}).items() if verb in verbs}
    quiet = [CHECK] * (domain not in (EVERYONE.domain, ALL_TIMERS.domain, "script", "Tool")) + [LEAVE]
    return {SPELLINGS.get(verb, verb): verb for verb in (*verbs, *quiet)} | synonyms


def settings_of(actions: Sequence[Action], numbers: Sequence[float]) -> dict[str, SlotValue]:
    """The values that may follow "set to" or "by". `numbers` are there even if they are out of range."""
    settings: dict[str, SlotValue] = {}
    for action in actions:
        if unit := action.unit:
            usual = range(1500, 9001, 100) if unit is KELVIN else range(101)
            halves = [count + 0.5 for count in range(36) if unit is DEGREES]
            for number in (*usual, *halves, *(each for each in numbers if unit is not KELVIN or each > 100)):
                value = int(number) if number == int(number) else number
                settings[f"{value} {unit.word}"] = SlotValue(action.slot, value)
            settings |= {name: SlotValue(action.slot, kelvin) for name, kelvin in WHITES.items() if unit is KELVIN}
        else:
            words = WORDS_OF_SLOT.get(action.slot or "", ())
            settings |= {word: SlotValue(action.slot, word) for word in words}
    return settings


def durations(more: Sequence[int]) -> dict[str, int]:
    """In seconds. `more` are any beyond the usual ones."""
    return _usual_durations() | {written_duration(seconds): seconds for seconds in more if seconds > 0}


def written_duration(seconds: int) -> str:
    return " ".join(f"{count} {unit}" for unit, count in split_duration(seconds).items())


def written(step: Step, table: IntentTable) -> str:
    """The step as the model would write it."""
    entities, action = step.entities, action_of(step, table)
    label = table.house.label(entities[0])
    if len(entities) > 1:
        label = next((each.label for each in targets_of(table).values() if each.entities == entities), label)
    verb = "cancel" if step.domain in (TIMERS.domain, ALL_TIMERS.domain) and step.verb == "stop" else step.verb
    text = f"{label}: {SPELLINGS.get(verb, verb)}"
    if step.value is not None:
        unit = f" {action.unit.word}" if action and action.unit else ""
        value = written_duration(int(step.value)) if step.slot == DURATION else f"{step.value}{unit}"
        text += f"{BY * (verb in ('increase', 'decrease'))} {value}"
    return " ".join(text.split()) + (f"{IN} {written_duration(step.delay)}" if step.delay else "")


@functools.cache
def _usual_durations() -> dict[str, int]:
    single = {
        f"{n} {unit}": n * size
        for unit, size, most in (("seconds", 1, 90), ("minutes", 60, 120), ("hours", 3600, 24))
        for n in range(1, most + 1)
    }
    mixed = [hours * 3600 + minutes * 60 for hours in (1, 2, 3) for minutes in (15, 30, 45)]
    return single | {written_duration(seconds): seconds for seconds in mixed}


def _groups(table: IntentTable) -> Iterator[NamedTarget]:
    house = table.house
    everything = tuple(each for each in house.entities if each.domain in EVERYTHING and table.actions(each.domain))
    for word, entities in (
        *((word, tuple(house.of_domain(domain))) for domain, word in GROUPS.items() if table.actions(domain)),
        ("everything", everything),
    ):
        if len(entities) < 2:
            continue
        is_mixed = entities is everything
        every = word if is_mixed else f"all {word}"
        yield NamedTarget(every, entities, "all")
        yield NamedTarget(f"{every} {EXCEPT}", entities, "except")
        yield from [NamedTarget(word, entities, "any")] * (not is_mixed)
        yield from [NamedTarget(f"{word} {ON_FLOOR}", entities, "floor")] * (word in ("lights", "fans"))
        placed: dict[str, list[Entity]] = {}
        for entity in entities:
            placed.setdefault(entity.area or "", []).append(entity)
        for area, group in placed.items():
            if area and len(group) > 1:
                yield NamedTarget(f"{word} in {area}" if is_mixed else f"{area} {word}", tuple(group), "area", area)
    for domain, word in SINGULARS.items():
        yield from [NamedTarget(word, tuple(house.of_domain(domain)), "any")] * bool(house.of_domain(domain))
    yield NamedTarget("house", (), "all")
    yield NamedTarget(TIMERS.name, (TIMERS,))
    yield from [NamedTarget(ALL_TIMERS.name, (ALL_TIMERS,), "all")] * bool(table.actions(ALL_TIMERS.domain))
    yield from [NamedTarget(CLOCK.name, (CLOCK,))] * bool(table.function(DATE_TIME))
    if broadcast := table.function("HassBroadcast"):
        yield NamedTarget(EVERYONE.name, (EVERYONE,))
        areas = dict.fromkeys(each.area for each in house.entities if each.area and "area" in slots_of(broadcast))
        yield from (NamedTarget(f"{EVERYONE.name} in {area}", (EVERYONE,), "area", area) for area in areas)
