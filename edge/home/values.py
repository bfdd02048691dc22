"""Turns the value that the model gave into a slot's argument, if the user's words bear it out."""

import re
from typing import Any

from edge.home.actions import NUMERIC_SLOTS, Action, slots_of
from edge.home.words import numbers_in

NUMBER_AND_UNIT = re.compile(r"-?\d{1,9}(?:[.,]\d{1,9})? ?[^\d\s]*")
FREE_TEXT_SLOTS = ("item", "search_query")


def argument(action: Action, value: str, said: str) -> Any:
    """None if the slot does not take the value. `said` is the user's text without the names of the targets."""
    assert action.slot
    if action.slot in FREE_TEXT_SLOTS:
        return value
    limits = NUMERIC_SLOTS.get((action.intent, action.slot))
    if not NUMBER_AND_UNIT.fullmatch(value):
        choices = _choices(slots_of(action.function)[action.slot])
        return None if limits or numbers_in(value) or (choices and value not in choices) else value
    (number,) = numbers_in(value)
    spoken = numbers_in(said)  # empty if it was spelt out
    if not limits or not limits[0] <= number <= limits[1] or (spoken and number not in spoken):
        return None
    return int(number) if number.is_integer() else number if action.intent == "HassClimateSetTemperature" else None


def _choices(schema: Any) -> list[Any]:
    branches = schema.get("anyOf", [schema]) if isinstance(schema, dict) else []
    enums = (each.get("enum") for each in branches if isinstance(each, dict)) if isinstance(branches, list) else ()
    return [choice for enum in enums if isinstance(enum, list) for choice in enum]
