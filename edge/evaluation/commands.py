"""A folder of commands: `houses.json` has each house's system text and tools, and `commands.jsonl` what is said."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator

from common.decoding import decode_text
from common.errors import UserError, nearest
from common.validation import describe_faults
from edge.home.house import House, read_house

HOUSES_FILE, COMMANDS_FILE = "houses.json", "commands.jsonl"
MAX_FILE_BYTES = 64 << 20

Effect = tuple[str, str, str]  # the intent, the entity as "domain.name", and the values as JSON
Parsed = TypeVar("Parsed")


class Setting(BaseModel):
    """What Home Assistant sends with every command."""

    system: str
    tools: list[dict[str, Any]]

    @property
    def house(self) -> House:
        return read_house(self.system) or House(())


class Command(BaseModel):
    model_config = ConfigDict(frozen=True)

    text: str = Field(pattern=r"\S")
    house: str
    accepted: list[list[Effect]] = Field(min_length=1)  # any one of these; [[]] if nothing may be done
    set: str | None = None
    device_classes: list[str] | None = None  # of the target; None accepts any

    @field_validator("accepted")
    @classmethod
    def _as_scoring_writes_them(cls, accepted: list[list[Effect]]) -> list[list[Effect]]:
        return [
            sorted(effect(intent, entity, json.loads(values)) for intent, entity, values in each) for each in accepted
        ]


@dataclass(frozen=True)
class CommandSet:
    houses: dict[str, Setting]
    commands: list[Command]


def effect(intent: str, entity: str, values: Any) -> Effect:
    if not isinstance(values, dict):
        raise ValueError('write the values as a JSON object, such as "{}"')
    plain = {slot: str(value).lower().removesuffix(".0") for slot, value in values.items()}
    return intent, entity.lower(), json.dumps(plain, sort_keys=True)


def read_commands(path: Path, only_set: str | None = None) -> CommandSet:
    """`path` is the folder, or its file of commands. They come grouped by house, so that each is prefilled once."""
    file = path / COMMANDS_FILE if path.is_dir() else path
    lines = enumerate(read_text(file).split("\n"), 1)
    commands = {at: _parse(Command, line, f"{file}, line {at}") for at, line in lines if line.strip()}
    houses_file = file.with_name(HOUSES_FILE)
    houses = _parse(dict[str, Setting], read_text(houses_file), str(houses_file))
    for at, command in commands.items():
        if command.house not in houses:
            hint = nearest(command.house, houses)
            raise UserError(f"{file}, line {at}: {HOUSES_FILE} has no house {command.house!r}{hint}")
        if not houses[command.house].house.entities:
            raise UserError(f"{houses_file}: the system text of {command.house!r} lists no entities")
    chosen = [command for command in commands.values() if only_set in (None, command.set)]
    if not chosen:
        sets = ", ".join(sorted({command.set for command in commands.values() if command.set})) or "none"
        raise UserError(f"{file} has no commands" + (f" in the set {only_set!r}; its sets: {sets}" if only_set else ""))
    return CommandSet(houses, sorted(chosen, key=lambda command: command.house))


def write_commands(commands: CommandSet, folder: Path) -> None:
    if any((folder / name).exists() for name in (HOUSES_FILE, COMMANDS_FILE)):
        raise UserError(f"{folder} already has commands; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / HOUSES_FILE).write_bytes(TypeAdapter(dict[str, Setting]).dump_json(commands.houses, indent=1))
    (folder / COMMANDS_FILE).write_bytes("".join(each.model_dump_json() + "\n" for each in commands.commands).encode())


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
