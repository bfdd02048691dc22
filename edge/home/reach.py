"""The entities that a call may reach, and the steps that it stands for. What is in doubt is counted in."""

import re
from typing import Any, NamedTuple

from edge.api.messages import FunctionCall
from edge.home.house import Entity
from edge.home.intents import (
    ALL_TIMERS,
    DURATION,
    EVERYONE,
    SELECTORS,
    TIMERS,
    Action,
    IntentTable,
    actions_of,
    intent_of,
)
from edge.home.steps import RUN, SECONDS_OF, Step

UNLISTED = {entity.domain: entity for entity in (TIMERS, ALL_TIMERS, EVERYONE)}


class Reach(NamedTuple):
    entities: list[Entity]
    domains: set[str] | None  # to which the call is held; None for any
    is_certain: bool  # it reaches no entity but these
    is_exact: bool  # and all of these


def given(call: FunctionCall) -> dict[str, Any]:
    """Home Assistant drops blank arguments."""
    return {k: v for k, v in call.arguments.items() if (v.strip() if isinstance(v, str) else v) not in (None, "", [])}


def seconds_in(arguments: dict[str, Any]) -> int:
    try:
        return sum(int(arguments.get(unit, 0)) * seconds for unit, seconds in SECONDS_OF.items())
    except (TypeError, ValueError):
        return 0


def slug(text: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", text.casefold()))


def reach_of(call: FunctionCall, table: IntentTable) -> Reach:
    house, arguments, actions = table.house, given(call), actions_of(intent_of(call.name))
    name, area = (str(arguments.get(slot, arguments.get(f"player_{slot}", ""))) for slot in ("name", "area"))
    area = "" if any(action.slot == "area" for action in actions) else area
    domains = _strings(arguments["domain"]) if "domain" in arguments else None
    if actions and not actions[0].is_toggle:
        own = {domain for action in actions for domain in action.domains.split()}
        domains = own if domains is None or not own & domains else own & domains
    is_named = name.strip().casefold() not in ("", "all")
    entities = house.named(name) if is_named else list(house.entities)
    is_certain = house.is_complete and (bool(entities) or not is_named)
    if placed := set(house.in_area(area)):
        entities = [each for each in entities if each in placed]
    entities = [each for each in entities if domains is None or each.domain in domains]
    is_narrowed = (area and not placed) or "floor" in arguments or "device_class" in arguments
    return Reach(entities, domains, is_certain, is_certain and (is_named or not is_narrowed))


def volume_change(value: Any) -> tuple[str, int | None]:
    """The verb and the amount of a `volume_step`."""
    is_number = isinstance(value, int | float)
    return "decrease" if value == "down" or (is_number and value < 0) else "increase", abs(
        int(value)
    ) if is_number else None


def steps_of(call: FunctionCall, table: IntentTable) -> list[Step]:
    """One for each entity and each value. Empty for a call that only reads, or that no verb describes."""
    if script := next((entity for entity in table.runnable if entity.tool == call.name), None):
        return [Step(RUN, (script,))]
    intent, arguments = intent_of(call.name), given(call)
    if unlisted := next((UNLISTED[each.domains] for each in actions_of(intent) if each.domains in UNLISTED), None):
        (action,) = actions_of(intent)
        more = tuple((key, value) for key, value in arguments.items() if key not in (*SECONDS_OF, action.slot))
        value = seconds_in(arguments) if action.slot == DURATION else arguments.get(action.slot or "")
        return [Step(action.verb, (unlisted,), action.slot, value, more)]
    return [
        step
        for entity in reach_of(call, table).entities
        for action in actions_of(intent, entity.domain)
        if (step := _step(action, entity, arguments))
    ]


def has_only_known_slots(call: FunctionCall) -> bool:
    return given(call).keys() <= {*SELECTORS, *(action.slot for action in actions_of(intent_of(call.name)))}


def _step(action: Action, entity: Entity, arguments: dict[str, Any]) -> Step | None:
    if not action.slot:
        return Step(action.verb, (entity,))
    value = arguments.get(action.slot)
    if not isinstance(value, int | float | str):
        return None
    value = number_in(value) if action.unit else value
    if action.slot == "volume_step":
        verb, amount = volume_change(value)
        return Step(verb, (entity,), action.slot, amount) if verb == action.verb else None
    return Step(action.verb, (entity,), action.slot, value)


def number_in(value: int | float | str) -> int | float | str:
    """A whole number as an integer, also one that came as text. Other text stays."""
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return str(value)
    return int(number) if number.is_integer() else number


def _strings(value: Any) -> set[str]:
    return {str(each).strip().casefold() for each in (value if isinstance(value, list) else [value])}
