"""Makes commands for an owner's house from one request that Home Assistant sent."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from common.errors import UserError
from edge.api.errors import RequestError
from edge.api.parsing import decode_payload, parse_request
from edge.evaluation.commands import Command, CommandSet, Setting, effect, read_text
from edge.evaluation.scoring import entity_id
from edge.home.actions import Toolbox
from edge.home.house import House, find_house

HOUSE_NAME = "home"
PER_WORDING = 3
SWITCHED = "light switch fan input_boolean"
ABSENT = ("sauna", "escalator", "observatory light", "stable door")


class Wording(NamedTuple):
    domains: str
    text: str
    intent: str | None = None  # None: nothing may be done
    values: tuple[tuple[str, object], ...] = ()


WORDINGS = (
    Wording(SWITCHED, "Turn on the {}", "HassTurnOn"),
    Wording(SWITCHED, "Please switch the {} off", "HassTurnOff"),
    Wording("light", "Dim the {} to 40%", "HassLightSet", (("brightness", 40),)),
    Wording("light", "Make the {} blue", "HassLightSet", (("color", "blue"),)),
    Wording("fan", "Set the {} to 60 percent", "HassFanSetSpeed", (("percentage", 60),)),
    Wording("cover valve", "Open the {}", "HassTurnOn"),
    Wording("cover valve", "Close the {}, please", "HassTurnOff"),
    Wording("lock", "Lock the {}", "HassTurnOn"),
    Wording("lock", "Unlock the {}", "HassTurnOff"),
    Wording("climate", "Set the {} to 20 degrees", "HassClimateSetTemperature", (("temperature", 20),)),
    Wording("media_player", "Pause the {}", "HassMediaPause"),
    Wording("media_player", "Set the volume of the {} to 30", "HassSetVolume", (("volume_level", 30),)),
    Wording("vacuum", "Start the {}", "HassVacuumStart"),
    Wording("todo", "Add batteries to {}", "HassListAddItem", (("item", "batteries"),)),
    Wording(SWITCHED, "Is the {} still on?"),
    Wording(SWITCHED, "Do not turn on the {}"),
    Wording("cover valve", "Was the {} left open?"),
    Wording("cover valve", "Don't open the {}"),
    Wording("lock", "Is the {} unlocked?"),
    Wording("lock", "Don't unlock the {}"),
)


def make_commands(recorded: Path) -> CommandSet:
    try:
        fields = decode_payload(read_text(recorded).encode())
        request = parse_request({name: fields.get(name) for name in ("messages", "tools")})
    except RequestError as error:
        raise UserError(f"{recorded} is not the body of a chat request: {error}") from None
    tools = request.tools or ()
    if not (house := find_house(request.messages, tools)):
        raise UserError(f"{recorded} has no entities or no intents; record a request with `record_house`")
    system = "\n".join(message.content for message in request.messages if message.role == "system")
    setting = Setting(system=system, tools=[tool.model_dump() for tool in tools])
    return CommandSet({HOUSE_NAME: setting}, list(_commands(house, Toolbox(tools))))


def _commands(house: House, toolbox: Toolbox) -> Iterator[Command]:
    uses = Counter((entity.domain, entity.name.lower()) for entity in house.entities)
    unique = [entity for entity in house.entities if uses[entity.domain, entity.name.lower()] == 1]
    for offset, (domains, text, intent, values) in enumerate(WORDINGS):
        fitting = [each for each in unique if each.domain in domains.split() and (not intent or toolbox.named(intent))]
        spread = itertools.islice(itertools.cycle(fitting), offset, None, max(1, len(fitting) // PER_WORDING))
        for entity in itertools.islice(spread, min(PER_WORDING, len(fitting))):
            done = [effect(intent, entity_id(entity), dict(values))] if intent else []
            kind = "commands" if intent else "restraint"
            yield Command(text=text.format(entity.name.lower()), house=HOUSE_NAME, accepted=[done], set=kind)
    for thing in ABSENT:
        if not any(thing.split()[0] in entity.vocabulary for entity in house.entities):
            verb = "Open" if thing.endswith("door") else "Turn on"
            yield Command(text=f"{verb} the {thing}", house=HOUSE_NAME, accepted=[[]], set="restraint")
