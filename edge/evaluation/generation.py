"""Makes commands for an owner's house from one request that Home Assistant sent."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from edge.api.messages import Tool
from edge.evaluation.commands import CommandSet, Dialogue, ScoredTurn, effect, read_request
from edge.evaluation.simulation import entity_id
from edge.home.house import House
from edge.home.intents import IntentTable, intent_table

HOUSE_NAME = "home"
PER_WORDING = 3
SWITCHED = "light switch fan input_boolean"
ABSENT = ("sauna", "escalator", "observatory light", "stable door")


class CommandTemplate(NamedTuple):
    domains: str
    text: str
    intent: str | None = None  # None: nothing may be done
    values: tuple[tuple[str, object], ...] = ()


WORDINGS = (
    CommandTemplate(SWITCHED, "Turn on the {}", "HassTurnOn"),
    CommandTemplate(SWITCHED, "Please switch the {} off", "HassTurnOff"),
    CommandTemplate("light", "Dim the {} to 40%", "HassLightSet", (("brightness", 40),)),
    CommandTemplate("light", "Make the {} blue", "HassLightSet", (("color", "blue"),)),
    CommandTemplate("fan", "Set the {} to 60 percent", "HassFanSetSpeed", (("percentage", 60),)),
    CommandTemplate("cover valve", "Open the {}", "HassTurnOn"),
    CommandTemplate("cover valve", "Close the {}, please", "HassTurnOff"),
    CommandTemplate("lock", "Lock the {}", "HassTurnOn"),
    CommandTemplate("lock", "Unlock the {}", "HassTurnOff"),
    CommandTemplate("climate", "Set the {} to 20 degrees", "HassClimateSetTemperature", (("temperature", 20),)),
    CommandTemplate("media_player", "Pause the {}", "HassMediaPause"),
    CommandTemplate("media_player", "Set the volume of the {} to 30", "HassSetVolume", (("volume_level", 30),)),
    CommandTemplate("vacuum", "Start the {}", "HassVacuumStart"),
    CommandTemplate("todo", "Add batteries to {}", "HassListAddItem", (("item", "batteries"),)),
    CommandTemplate(SWITCHED, "Is the {} still on?"),
    CommandTemplate(SWITCHED, "Do not turn on the {}"),
    CommandTemplate("cover valve", "Was the {} left open?"),
    CommandTemplate("cover valve", "Don't open the {}"),
    CommandTemplate("lock", "Is the {} unlocked?"),
    CommandTemplate("lock", "Don't unlock the {}"),
)


def make_commands(recorded: Path) -> CommandSet:
    prompt = read_request(recorded)
    table = intent_table(prompt.house, TypeAdapter(list[Tool]).validate_python(prompt.tools))
    return CommandSet({HOUSE_NAME: prompt}, list(_commands(prompt.house, table)))


def _commands(house: House, table: IntentTable) -> Iterator[Dialogue]:
    uses = Counter((entity.domain, entity.name.lower()) for entity in house.entities)
    unique = [entity for entity in house.entities if uses[entity.domain, entity.name.lower()] == 1]
    for offset, (domains, text, intent, values) in enumerate(WORDINGS):
        fitting = [each for each in unique if each.domain in domains.split() and (not intent or table.function(intent))]
        spread = itertools.islice(itertools.cycle(fitting), offset, None, max(1, len(fitting) // PER_WORDING))
        for entity in itertools.islice(spread, min(PER_WORDING, len(fitting))):
            done = [effect(intent, entity_id(entity), dict(values))] if intent else []
            kind = "commands" if intent else "restraint"
            yield Dialogue(
                turns=[ScoredTurn(text=text.format(entity.name.lower()), accepted=[done])], house=HOUSE_NAME, set=kind
            )
    for thing in ABSENT:
        if not any(thing.split()[0] in " ".join((*entity.names, *entity.areas)).lower() for entity in house.entities):
            verb = "Open" if thing.endswith("door") else "Turn on"
            yield Dialogue(
                turns=[ScoredTurn(text=f"{verb} the {thing}", accepted=[[]])], house=HOUSE_NAME, set="restraint"
            )
