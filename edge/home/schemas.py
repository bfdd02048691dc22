"""Narrows a tool's schema to the names, areas and domains that go together in the house."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from edge.api.messages import Function, Tool
from edge.home.house import Entity, House
from edge.home.intents import LIVE_CONTEXT, SELECTORS, actions_of, intent_of, slots_of
from edge.home.language import fold
from edge.home.situation import Situation

Schema = dict[str, Any]


def narrowed(
    functions: Sequence[Function], situation: Situation, only: Collection[Entity] | None = None
) -> tuple[Tool, ...]:
    """For a model that writes its own calls. Tools that can reach nothing are left out."""
    schemas = (
        (each, _schema(each, situation, only) if situation.house.entities else each.parameters) for each in functions
    )
    return tuple(Tool(function=each.narrowed(schema)) for each, schema in schemas if schema is not None)


def _schema(function: Function, situation: Situation, only: Collection[Entity] | None) -> Schema | None:
    intent, slots, house = intent_of(function.name), slots_of(function), situation.house
    if intent == LIVE_CONTEXT:
        return _filters(slots, house)
    actions = [each for each in actions_of(intent) if each.slot != "area" and each.domains.islower()]
    if not actions or "name" not in slots:
        return function.parameters
    domains = {domain for action in actions for domain in action.domains.split()}
    entities = [each for each in house.entities if each.domain in domains and (only is None or each in only)]
    settings = {slot: _typed(intent, slot, schema) for slot, schema in slots.items() if slot not in SELECTORS}
    required = function.parameters.get("required")
    needed = [slot for slot in settings if isinstance(required, list) and slot in required]
    choices = [
        _object(
            {slot: schema for slot, schema in (fixed | free).items() if slot in slots} | settings, [*fixed, *needed]
        )
        for fixed, free in _selections(entities, slots, situation)
        if only is None or "name" in fixed
        if fixed.keys() - {"domain"} <= slots.keys()
    ]
    return {"anyOf": choices} if choices else None


def _selections(entities: Sequence[Entity], slots: Schema, situation: Situation) -> Iterator[tuple[Schema, Schema]]:
    """Each way to select entities: the slots that it needs, and those that it allows."""
    house, floor, said = situation.house, situation.speaker.floor, fold(situation.said)
    uses = Counter(name.casefold() for entity in house.entities for name in entity.names)
    names: dict[tuple[str, tuple[str, ...], bool], list[str]] = defaultdict(list)
    areas: dict[str, list[str]] = defaultdict(list)
    for entity in entities:
        areas[entity.domain] += entity.areas
        for name in entity.names:
            names[entity.domain, entity.areas if uses[name.casefold()] > 1 else (), uses[name.casefold()] > 1].append(
                name
            )
    for (domain, place, is_shared), group in names.items():
        kind = {"domain": _list_of([domain])}
        where = {"area": _one_of(place)} if place and "area" in slots else {}
        yield {"name": _one_of(group), **where, **(kind if is_shared else {})}, kind
    classes = _spoken_classes(slots, said)
    for domain, places in areas.items():
        if domain == "lock":
            continue  # only by name
        kind = {"domain": _list_of([domain])}
        if places:
            yield {"area": _one_of(places), **kind}, {"device_class": _list_of(classes)} if classes else {}
        if floor and fold(floor) in said:
            yield {"floor": _one_of([floor]), **kind}, {}


def _spoken_classes(slots: Schema, said: str) -> list[str]:
    choices = slots.get("device_class")
    for key in ("items", "enum"):
        choices = choices.get(key) if isinstance(choices, dict) else None
    return [each for each in choices if fold(str(each)) in said] if isinstance(choices, list) else []


def _filters(slots: Schema, house: House) -> Schema:
    """At most one, so that the result is never empty."""
    filters = {
        "name": [name for entity in house.entities for name in entity.names],
        "area": [area for entity in house.entities for area in entity.areas],
        "domain": [entity.domain for entity in house.entities],
    }
    choices = [_object({slot: _one_of(found)}, [slot]) for slot, found in filters.items() if found and slot in slots]
    return {"anyOf": [_object({}, []), *choices]}


def _typed(intent: str, slot: str, schema: Any) -> Any:
    """Home Assistant's Ollama client strips the limits from its schemas, and with them some of the types."""
    unit = next((each.unit for each in actions_of(intent) if each.slot == slot and each.verb == "set"), None)
    if not unit:
        return schema
    kind = "number" if isinstance(schema, dict) and schema.get("type") == "number" else "integer"
    return {"type": kind, "minimum": unit.low, "maximum": unit.high}


def _object(properties: Schema, required: Sequence[str]) -> Schema:
    required = [slot for slot in required if slot in properties]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _one_of(choices: Sequence[str]) -> Schema:
    return {"type": "string", "enum": list(dict.fromkeys(choices))}


def _list_of(choices: Sequence[str]) -> Schema:
    return {"type": "array", "items": _one_of(choices), "minItems": 1, "maxItems": 1}
