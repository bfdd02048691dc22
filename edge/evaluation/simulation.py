"""A house that answers calls as Home Assistant would, and tells what they did."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import yaml

from edge.api.messages import FunctionCall
from edge.evaluation.commands import Effect, EntityState, effect
from edge.home.house import Entity, House
from edge.home.intents import DATE_TIME, LIST_ITEMS, LIVE_CONTEXT, READING, SELECTORS, actions_of, intent_of
from edge.home.reach import seconds_in

IGNORED_SLOTS = (*SELECTORS, "is_volume_muted")
ANY_DOMAIN = ("HassTurnOn", "HassTurnOff", "HassStopMoving", LIVE_CONTEXT)
NOW = {"date": "2026-12-29", "time": "18:42:07", "timezone": "UTC", "weekday": "Tuesday"}
ON_AND_OFF = {"lock": ("locked", "unlocked"), "cover": ("open", "closed"), "valve": ("open", "closed")}
ATTRIBUTE_OF_SLOT = {
    "brightness": ("brightness", 2.55),
    "position": ("current_position", 1),
    "volume_level": ("volume_level", 0.01),
}


class Response(NamedTuple):
    result: str
    effects: list[Effect] | None  # None if Home Assistant would find no such target


class SimulatedHouse:
    def __init__(self, house: House, states: Mapping[str, EntityState], classes: list[str] | None = None) -> None:
        """`states` are by name. `classes` are the device classes that a call may name; None accepts any."""
        self._house, self._classes = house, classes
        self._states = {each: states.get(each.name, EntityState()).model_copy(deep=True) for each in house.entities}

    def call(self, call: FunctionCall) -> Response:
        intent = intent_of(call.name)
        values = {
            key: each for key, each in call.arguments.items() if key not in IGNORED_SLOTS and each not in (None, "")
        }
        if intent == LIVE_CONTEXT:
            return _answer(
                {
                    "result": yaml.dump(
                        [self._entry(each) for each in self._matched(call)], allow_unicode=True, sort_keys=False
                    )
                }
            )
        if intent == LIST_ITEMS and (lists := self._house.named(str(call.arguments.get("todo_list")))):
            return _answer({"items": [{"summary": item} for item in self._states[lists[0]].items]})
        if intent in READING:
            return _answer(NOW if intent == DATE_TIME else {})
        if not intent.startswith("Hass") or any(action.domains[0].isupper() for action in actions_of(intent)):
            texts = {key: each for key, each in values.items() if key in ("command", "message")}
            seconds = {"seconds": seconds_in(values)} if seconds_in(values) else {}
            return _answer({"success": True}, effect(intent.removeprefix("script__"), "", texts | seconds))
        if not (entities := self._matched(call)):
            return Response(json.dumps({"data": {"error": "MatchFailedError"}, "error": True}), None)
        for entity in entities:
            self._change(entity, intent, values)
        targets = [{"name": entity.name, "type": "entity"} for entity in entities]
        done = {"speech": {}, "response_type": "action_done", "data": {"success": targets, "failed": []}}
        return _answer(done, *(effect(intent, entity_id(entity), values) for entity in entities))

    def _matched(self, call: FunctionCall) -> list[Entity]:
        """The list of entities has no floors, so a call that names one matches nothing."""
        given, classes = {slot: _lowered(call.arguments.get(slot)) for slot in SELECTORS}, self._classes
        if given["floor"] or (
            given["device_class"] and classes is not None and given["device_class"].isdisjoint(classes)
        ):
            return []
        intent = intent_of(call.name)
        is_any = intent in ANY_DOMAIN or intent == "HassSetPosition" or not actions_of(intent)
        return [
            entity
            for entity in self._house.entities
            if given["name"] <= _lowered(entity.names)
            and given["area"] <= _lowered(entity.areas)
            and entity.domain in (given["domain"] or [entity.domain])
            and (is_any or actions_of(intent, entity.domain))
        ]

    def _entry(self, entity: Entity) -> dict[str, Any]:
        state = self._states[entity]
        fields = {"names": ", ".join(entity.names), "domain": entity.domain, "state": state.state}
        return fields | {
            key: each for key, each in (("areas", ", ".join(entity.areas)), ("attributes", state.attributes)) if each
        }

    def _change(self, entity: Entity, intent: str, values: dict[str, Any]) -> None:
        state = self._states[entity]
        state.state = ON_AND_OFF.get(entity.domain, ("on", "off"))[intent == "HassTurnOff"]
        for slot, value in values.items():
            if isinstance(value, int | float):
                attribute, scale = ATTRIBUTE_OF_SLOT.get(slot, (slot, 1))
                state.attributes[attribute] = round(value * scale, 2)


def entity_id(entity: Entity) -> str:
    return f"{entity.domain}.{entity.name}".lower()


def _answer(data: dict[str, Any], *effects: Effect) -> Response:
    return Response(json.dumps({"data": data, "error": False}, ensure_ascii=False), list(effects))


def _lowered(value: Any) -> set[str]:
    return {str(item).lower() for item in (value if isinstance(value, list | tuple) else [value]) if item}
