"""A folder of commands: `houses.json` has each house's system text and tools, and `commands.jsonl` what is said."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import yaml
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, field_validator, model_validator

from common.decoding import decode_text
from common.errors import UserError, nearest
from common.validation import describe_faults
from edge.api.errors import RequestError
from edge.api.messages import Function, FunctionCall, Tool
from edge.api.parsing import decode_payload, parse_request
from edge.home.house import ENTRY, House, read_house
from edge.home.intents import is_for_a_house

HOUSES_FILE, COMMANDS_FILE = "houses.json", "commands.jsonl"
MAX_FILE_BYTES = 64 << 20
RANGE = re.compile(r"(-?\d+(?:\.\d+)?)\.\.(-?\d+(?:\.\d+)?)")

Effect = tuple[str, str, str]  # the intent, the entity as "domain.name", and the values as JSON
Parsed = TypeVar("Parsed")


class EntityState(BaseModel):
    state: str = "off"
    attributes: dict[str, Any] = {}
    items: list[str] = []  # of a to-do list


class HousePrompt(BaseModel):
    """What Home Assistant sends with every command, and the states that it would report, by name."""

    system: str
    tools: list[dict[str, Any]]
    states: dict[str, EntityState] = {}

    @property
    def house(self) -> House:
        return read_house(self.system)

    def with_additions(self, dialogue: "Dialogue") -> "HousePrompt":
        end = list(ENTRY.finditer(self.system))[-1].end()
        entries = [{"names": name, "domain": domain} for name, domain in dialogue.entities.items()]
        listed = "\n" + yaml.dump(entries, allow_unicode=True, sort_keys=False).rstrip() if entries else ""
        scripts = [Tool(function=Function(name=name, description=text)) for name, text in dialogue.scripts.items()]
        states = {
            name: self.states.get(name, EntityState()).model_copy(update={"state": each})
            for name, each in dialogue.state.items()
        }
        return HousePrompt(
            system=self.system[:end] + listed + self.system[end:],
            tools=[*self.tools, *(script.model_dump() for script in scripts)],
            states=self.states | states,
        )


class Given(BaseModel):
    calls: tuple[FunctionCall, ...] = ()
    reply: str


class ScoredTurn(BaseModel):
    text: str
    accepted: list[list[Effect]] = Field(min_length=1)  # any one of these; [[]] if nothing may be done
    say: str = ""  # a pattern that the reply must have
    consent: str | None = None  # the user's answer, if the agent does nothing and asks
    given: Given | None = None  # the assistant's part, where the turn is only history

    @field_validator("accepted")
    @classmethod
    def _as_scoring_writes_them(cls, accepted: list[list[Effect]]) -> list[list[Effect]]:
        return [
            sorted(effect(intent, entity, json.loads(values)) for intent, entity, values in each) for each in accepted
        ]

    @model_validator(mode="after")
    def _can_be_played(self) -> Self:
        if not (self.given or self.text.strip()):
            raise ValueError("text: it is empty")
        values = (value for each in self.accepted for _, _, values in each for value in json.loads(values).values())
        for pattern in (self.say, *(value[1:] for value in values if value.startswith("~"))):
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is no regular expression: {error}") from None
        return self


class Dialogue(BaseModel):
    """A line with the fields of a turn, and no `turns`, is a dialogue of that one turn."""

    house: str
    turns: list[ScoredTurn] = Field(min_length=1)
    set: str | None = None
    kind: str | None = None
    language: str | None = None
    device_classes: list[str] | None = None  # of the target; None accepts any
    entities: dict[str, str] = {}  # further ones: names with their domains
    scripts: dict[str, str] = {}  # tools' names with their descriptions
    state: dict[str, str] = {}


@dataclass(frozen=True)
class CommandSet:
    houses: dict[str, HousePrompt]
    commands: list[Dialogue]

    @property
    def scored_turns(self) -> int:
        return sum(not turn.given for dialogue in self.commands for turn in dialogue.turns)


class _Line(ScoredTurn):
    house: str
    set: str | None = None
    kind: str | None = None
    language: str | None = None
    device_classes: list[str] | None = None
    state: dict[str, str] = {}


def effect(intent: str, entity: str, values: Any) -> Effect:
    if not isinstance(values, dict):
        raise ValueError('write the values as a JSON object, such as "{}"')
    texts = {slot: str(value) for slot, value in values.items()}
    plain = {slot: text if text.startswith("~") else text.lower().removesuffix(".0") for slot, text in texts.items()}
    return intent, entity.lower(), json.dumps(plain, sort_keys=True)


def read_commands(path: Path, only_set: str | None = None, requests: Path | None = None) -> CommandSet:
    """`path` is the folder, or its file of commands. They come grouped by house, so that each is prefilled once.

    With `requests`, a house is the name of a recorded request in that folder.
    """
    file = path / COMMANDS_FILE if path.is_dir() else path
    lines = enumerate(read_text(file).split("\n"), 1)
    commands = {at: _dialogue(line, f"{file}, line {at}") for at, line in lines if line.strip()}
    source = requests or file.with_name(HOUSES_FILE)
    if requests:
        used = {command.house for command in commands.values()}
        houses = {each.name: read_request(each) for each in requests.iterdir() if each.name in used}
    else:
        houses = _parse(dict[str, HousePrompt], read_text(source), str(source))
    for at, command in commands.items():
        if command.house not in houses:
            hint = nearest(command.house, houses)
            raise UserError(f"{file}, line {at}: {source.name} has no house {command.house!r}{hint}")
        if not houses[command.house].house.entities:
            raise UserError(f"{source}: the system text of {command.house!r} lists no entities")
    chosen = [command for command in commands.values() if only_set in (None, command.set)]
    if not any(not turn.given for command in chosen for turn in command.turns):
        sets = ", ".join(sorted({command.set for command in commands.values() if command.set})) or "none"
        raise UserError(f"{file} has no commands" + (f" in the set {only_set!r}; its sets: {sets}" if only_set else ""))
    return CommandSet(houses, sorted(chosen, key=lambda command: command.house))


def read_request(recorded: Path) -> HousePrompt:
    try:
        fields = decode_payload(read_text(recorded).encode())
        request = parse_request({name: fields.get(name) for name in ("messages", "tools")})
    except RequestError as error:
        raise UserError(f"{recorded} is not the body of a chat request: {error}") from None
    system = "\n".join(message.content for message in request.messages if message.role == "system")
    if not (read_house(system).entities and is_for_a_house(request.tools or ())):
        raise UserError(f"{recorded} has no entities or no intents; record a request with `record_house`")
    return HousePrompt(system=system, tools=[tool.model_dump() for tool in request.tools or ()])


def _dialogue(line: str, where: str) -> Dialogue:
    if "turns" in _parse(dict[str, Any], line, where):
        return _parse(Dialogue, line, where)
    single = _parse(_Line, line, where)
    return Dialogue(turns=[single], **single.model_dump(exclude=set(ScoredTurn.model_fields)))


def write_commands(commands: CommandSet, folder: Path) -> None:
    """Of one turn each."""
    if any((folder / name).exists() for name in (HOUSES_FILE, COMMANDS_FILE)):
        raise UserError(f"{folder} already has commands; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / HOUSES_FILE).write_bytes(TypeAdapter(dict[str, HousePrompt]).dump_json(commands.houses, indent=1))
    lines = (
        each.model_dump(exclude={"turns"}, exclude_defaults=True) | each.turns[0].model_dump(exclude_defaults=True)
        for each in commands.commands
    )
    (folder / COMMANDS_FILE).write_bytes(
        "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in lines).encode()
    )


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB; split it")
    try:
        return decode_text(data)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 (byte {error.start}); save it as UTF-8") from None


def _parse(kind: type[Parsed], text: str, where: str) -> Parsed:
    try:
        return TypeAdapter(kind).validate_json(text)
    except ValidationError as error:
        raise UserError(f"{where}: {describe_faults(error)}") from None
