"""Reads the entities of a house from Home Assistant's system text."""

import functools
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import yaml

MAX_ENTITIES = 5000
MAX_FIELD_CHARACTERS = 2000
ENTRY = re.compile(r"^- (names:.*(?:\n  .*)*)", re.MULTILINE)
FIELD = re.compile(r"^(?:  )?(names|domain|areas|state): (.*(?:\n    .*)*)", re.MULTILINE)  # YAML folds a long value
ATTRIBUTE = re.compile(r"^    (\w+): (.*(?:\n      .*)*)", re.MULTILINE)
DOMAIN = re.compile(r"[a-z0-9_]+")
SPEAKER = re.compile(r"^You are in area (.{1,255}?)(?: \(floor (.{1,255}?)\))? and all generic", re.MULTILINE)
# What "on" and "off" mean for a binary sensor of each class.
BINARY_STATES = {
    **dict.fromkeys(("door", "garage_door", "opening", "window"), ("open", "closed")),
    **dict.fromkeys(("motion", "occupancy", "smoke", "gas", "vibration"), ("detected", "clear")),
    "moisture": ("wet", "dry"),
    "lock": ("unlocked", "locked"),
    "battery": ("low", "normal"),
}


@dataclass(frozen=True)
class Entity:
    names: tuple[str, ...]  # its own, then its aliases
    domain: str
    areas: tuple[str, ...] = ()  # one area's name, then its aliases
    tool: str | None = None  # of a script, which is a tool of its own

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def area(self) -> str | None:
        return self.areas[0] if self.areas else None


@dataclass(frozen=True, eq=False)
class House:
    entities: tuple[Entity, ...] = ()
    is_complete: bool = False  # there was a list, and every entry of it could be read

    def named(self, name: str) -> list[Entity]:
        """As Home Assistant matches a name."""
        return self._by_name.get(name.strip().casefold(), [])

    def in_area(self, area: str) -> list[Entity]:
        return self._by_area.get(area.strip().casefold(), [])

    def of_domain(self, domain: str) -> list[Entity]:
        return self._by_domain.get(domain, [])

    def label(self, entity: Entity) -> str:
        """Its name, with its area if that is needed to tell it from another of its kind."""
        has_twin = sum(each.domain == entity.domain for each in self.named(entity.name)) > 1
        return " ".join((f"{entity.name} ({entity.area})" if has_twin and entity.area else entity.name).split())

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Entity]]:
        """The list joins aliases with commas, so a name that has one was read as several."""
        found = defaultdict(list)
        for entity in self.entities:
            names = entity.names
            for name in {*names, *(", ".join(names[a : a + n]) for n in (2, 3, 4) for a in range(len(names)))}:
                found[name.casefold()].append(entity)
        return {name: list(dict.fromkeys(entities)) for name, entities in found.items()}

    @functools.cached_property
    def _by_area(self) -> dict[str, list[Entity]]:
        found = defaultdict(list)
        for entity in self.entities:
            for area in {area.casefold() for area in entity.areas}:
                found[area].append(entity)
        return dict(found)

    @functools.cached_property
    def _by_domain(self) -> dict[str, list[Entity]]:
        found = defaultdict(list)
        for entity in self.entities:
            found[entity.domain].append(entity)
        return dict(found)


class Speaker(NamedTuple):
    """Where the voice satellite stands."""

    area: str | None = None
    floor: str | None = None


class State(NamedTuple):
    """An entity's entry in a live context."""

    entity: Entity
    state: str
    attributes: dict[str, str]

    @property
    def plain(self) -> str:
        """A window is "open", not "on"."""
        if self.entity.domain != "binary_sensor" or self.state not in ("on", "off"):
            return self.state
        return BINARY_STATES.get(self.attributes.get("device_class", ""), ("on", "off"))[self.state == "off"]


def read_house(system: str) -> House:
    """Requests that list the same entities get the same object, whatever else their text says."""
    return _house_of(tuple(ENTRY.findall(system.replace("\r\n", "\n"))))


def without_entities(system: str) -> str:
    return re.sub(rf"{ENTRY.pattern}\n?", "", system.replace("\r\n", "\n"), flags=re.MULTILINE)


def read_speaker(system: str) -> Speaker:
    found = SPEAKER.search(system)
    return Speaker(*found.groups()) if found else Speaker()


def read_states(live_context: str) -> list[State]:
    states = []
    for entry in ENTRY.findall(live_context.replace("\r\n", "\n"))[:MAX_ENTITIES]:
        head, _, rest = entry.partition("\n  attributes:")
        fields = _fields(head)
        if entity := _entity(fields):
            attributes = {key: _scalar(value) for key, value in ATTRIBUTE.findall(rest)}
            states.append(State(entity, fields.get("state", ""), attributes))
    return states


@functools.lru_cache(maxsize=4)
def _house_of(entries: tuple[str, ...]) -> House:
    read = [_entity(_fields(entry)) for entry in entries] if len(entries) <= MAX_ENTITIES else []
    return House(tuple(dict.fromkeys(filter(None, read))), is_complete=bool(read) and all(read))


def _fields(entry: str) -> dict[str, str]:
    return {key: _scalar(value) for key, value in FIELD.findall(entry)}


def _entity(fields: dict[str, str]) -> Entity | None:
    names, areas = (tuple(filter(None, map(str.strip, fields.get(key, "").split(", ")))) for key in ("names", "areas"))
    is_whole = names and DOMAIN.fullmatch(fields.get("domain", "")) and bool(areas) == ("areas" in fields)
    return Entity(names, fields["domain"], areas) if is_whole else None


def _scalar(value: str) -> str:
    """Empty if it cannot be read. Only a quoted string goes to the YAML parser, which is slow."""
    if len(value) > MAX_FIELD_CHARACTERS:
        return ""
    if not value.startswith(("'", '"')):
        return re.sub(r"\n +", " ", value).strip()
    try:
        text = yaml.load(value, yaml.BaseLoader)
        return text.encode().decode() if isinstance(text, str) else ""  # an escape may spell half a character
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError):
        return ""
