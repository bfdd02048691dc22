"""Judges calls by their effect on the house, as Home Assistant would match them."""

from collections.abc import Sequence
from typing import Any, Literal

from edge.api.messages import FunctionCall
from edge.evaluation.commands import Command, Effect, effect
from edge.home.actions import INTENTS, READING_INTENTS, is_intent
from edge.home.house import Entity, House, intent_of
from edge.home.schemas import SELECTORS

# Idle: nothing was done, where something should have been. Refused: Home Assistant would find no such target.
Verdict = Literal["right", "wrong", "refused", "idle"]
IGNORED_SLOTS = (*SELECTORS, "is_volume_muted")
ONE_DOMAIN = {intent: domains for _, intent, domains, _ in INTENTS if domains.isidentifier()}
ANY_DOMAIN = ("HassTurnOn", "HassTurnOff", "HassStopMoving")


def judge(command: Command, house: House, calls: Sequence[FunctionCall]) -> Verdict:
    done: set[Effect] = set()
    for call in (call for call in calls if not is_intent(call.name, READING_INTENTS)):
        if not (entities := _matched(call, house, command.device_classes)):
            return "refused"
        values = {k: v for k, v in call.arguments.items() if k not in IGNORED_SLOTS and v not in (None, "")}
        done |= {effect(intent_of(call.name), entity_id(entity), values) for entity in entities}
    return "right" if sorted(done) in command.accepted else "wrong" if done else "idle"


def entity_id(entity: Entity) -> str:
    return f"{entity.domain}.{entity.name}".lower()


def _matched(call: FunctionCall, house: House, classes: list[str] | None) -> list[Entity]:
    """The list of entities has no floors, so a call that names one matches nothing."""
    given = {slot: _lowered(call.arguments.get(slot)) for slot in SELECTORS}
    if given["floor"] or (given["device_class"] and classes is not None and given["device_class"].isdisjoint(classes)):
        return []
    intent = intent_of(call.name)
    return [
        entity
        for entity in house.entities
        if given["name"] <= _lowered(entity.names)
        and given["area"] <= _lowered(entity.areas)
        and entity.domain in (given["domain"] or [entity.domain])
        and (intent in ANY_DOMAIN or entity.domain == ONE_DOMAIN.get(intent, entity.domain))
    ]


def _lowered(value: Any) -> set[str]:
    return {str(item).lower() for item in (value if isinstance(value, list | tuple) else [value]) if item}
