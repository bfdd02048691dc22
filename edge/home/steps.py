"""A step is one action on some entities. The matcher and the model both give steps, and here they become calls."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from edge.api.messages import Function, FunctionCall
from edge.home.house import Entity, House, Speaker
from edge.home.intents import DURATION, PLAY_MEDIA, Action, IntentTable, slots_of

Value = int | float | str
CHECK, RUN = "check", "run"
AS_WRITTEN = "as written"  # a call that no verb describes
QUOTED = "quoted"  # a command for later, in words that we cannot read
SECONDS_OF = {"hours": 3600, "minutes": 60, "seconds": 1}
NAMED_DOMAINS = ("lock", "cover", "valve", "scene", "button", "input_button")  # never reached as a group


@dataclass(frozen=True)
class Step:
    verb: str
    entities: tuple[Entity, ...] = ()
    slot: str | None = None
    value: Value | None = None  # of "increase" and "decrease": the amount, if one was said
    more: tuple[tuple[str, Any], ...] = ()  # further arguments, such as a timer's name or a floor
    delay: int = 0  # seconds
    clock: str | None = None  # HH:MM, in place of a delay

    @property
    def domain(self) -> str:
        return self.entities[0].domain if self.entities else ""

    @property
    def is_timed(self) -> bool:
        return bool(self.delay or self.clock or self.slot == DURATION)

    def singly(self) -> list["Step"]:
        """One for each entity. Who is on a floor is known only to Home Assistant."""
        is_one = len(self.entities) < 2 or "floor" in dict(self.more)
        return [self] if is_one else [replace(self, entities=(entity,)) for entity in self.entities]

    @classmethod
    def as_written(cls, call: FunctionCall) -> "Step":
        return cls(AS_WRITTEN, slot=call.name, value=json.dumps(call.arguments, ensure_ascii=False, sort_keys=True))


def meant_among(entities: Sequence[Entity], speaker: Speaker) -> list[Entity]:
    """Those that "the lights" means: the ones in the speaker's room, or else the only one."""
    return [each for each in entities if speaker.area in each.areas] or list(entities if len(entities) == 1 else ())


def split_duration(seconds: int) -> dict[str, int]:
    parts = dict(zip(SECONDS_OF, (seconds // 3600, seconds // 60 % 60, seconds % 60), strict=True))
    return {unit: count for unit, count in parts.items() if count}


def action_of(step: Step, table: IntentTable) -> Action | None:
    return next((each for each in table.actions(step.domain, step.verb) if each.slot == step.slot), None)


def needs_arguments(step: Step, table: IntentTable) -> bool:
    """Whether it runs a tool whose arguments the model must write."""
    return step.verb == RUN and not step.delay and bool(slots_of(table.functions[str(step.entities[0].tool)]))


def calls_of(step: Step, table: IntentTable) -> list[FunctionCall]:
    """For a step that is to be done now. Empty if the tools cannot do it."""
    if step.verb == AS_WRITTEN:
        return [FunctionCall(name=str(step.slot), arguments=json.loads(str(step.value)))]
    if step.verb == RUN:
        return [FunctionCall(name=entity.tool) for entity in step.entities if entity.tool]
    if not (action := action_of(step, table)) or not (function := table.function(action.intent)):
        return []
    slots, arguments = slots_of(function), _values(step) | dict(step.more)
    if "is_volume_muted" in slots:
        arguments["is_volume_muted"] = step.verb == "mute"
    if action.intent == PLAY_MEDIA:
        arguments.pop("search_query")
        return [FunctionCall(name=function.name, arguments=player_of(step, table.house) | arguments)]
    if not arguments.keys() <= slots.keys():
        return []
    selections = [{}] if step.domain[0].isupper() else _selections(step, table.house, function)
    return [FunctionCall(name=function.name, arguments=selection | arguments) for selection in selections]


def player_of(step: Step, house: House) -> dict[str, Any]:
    player = step.entities[0]
    is_twin = house.label(player) != player.name and player.area
    return {"player_name": player.name} | ({"player_area": player.area} if is_twin else {})


def _values(step: Step) -> dict[str, Any]:
    if step.slot == DURATION:
        return dict(split_duration(int(step.value or 0)))
    if step.slot == "volume_step":
        sign, word = (1, "up") if step.verb == "increase" else (-1, "down")
        return {step.slot: word if step.value is None else sign * int(step.value)}
    return {step.slot: step.value} if step.slot else {}


def _selections(step: Step, house: House, function: Function) -> list[dict[str, Any]]:
    """The arguments of the fewest calls that reach the step's entities and nothing else."""
    slots, entities = slots_of(function), list(step.entities)
    domain = {"domain": [step.domain]} if "domain" in slots else {}
    if "floor" in dict(step.more):
        return [domain]
    if len(entities) > 1 and domain and house.is_complete and step.domain not in NAMED_DOMAINS:
        area = entities[0].area
        if area and "area" in slots and entities == [e for e in house.in_area(area) if e.domain == step.domain]:
            return [{"area": area, **domain}]
        if entities == house.of_domain(step.domain):
            return [domain]
    has_area = "area" in slots and step.slot != "area"
    return [
        {"name": each.name, **({"area": each.area} if has_area and house.label(each) != each.name else {}), **domain}
        for each in entities
        if "name" in slots
    ]
