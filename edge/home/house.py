"""Reads the entities of a house from Home Assistant's system text."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from edge.api.messages import Message, Tool
from edge.home.words import Words, words_of

MAX_ENTITIES = 5000
MAX_FIELD_CHARACTERS = 2000
ENTRY = re.compile(r"^- (names:.*(?:\n  .*)*)", re.MULTILINE)
FIELD = re.compile(r"^(?:  )?(names|domain|areas): (.*(?:\n    .*)*)", re.MULTILINE)  # YAML folds a long value
DOMAIN = re.compile(r"[a-z0-9_]+")
SPEAKER = re.compile(r"^You are in area (.{1,255}?)(?: \(floor (.{1,255}?)\))? and all generic", re.MULTILINE)
# The list does not say which cover is a blind and which a gate.
GUARDED_DOMAINS = frozenset(("lock", "cover", "valve"))


@dataclass(frozen=True)
class Entity:
    names: tuple[str, ...]  # its own, then its aliases
    domain: str
    areas: tuple[str, ...] = ()  # one area's name, then its aliases

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def area(self) -> str | None:
        return self.areas[0] if self.areas else None

    @property
    def is_guarded(self) -> bool:
        return self.domain in GUARDED_DOMAINS

    @functools.cached_property
    def name_words(self) -> tuple[Words, ...]:
        return tuple(map(words_of, self.names))

    @functools.cached_property
    def area_words(self) -> tuple[Words, ...]:
        return tuple(map(words_of, self.areas))

    @functools.cached_property
    def vocabulary(self) -> frozenset[str]:
        """Every word that may be said of it."""
        return frozenset(
            word for words in (*self.name_words, *self.area_words, words_of(self.domain)) for word in words
        )


@dataclass(frozen=True)
class House:
    entities: tuple[Entity, ...]
    speaker_area: str | None = None  # where the voice satellite stands
    speaker_floor: str | None = None

    @functools.cached_property
    def vocabulary(self) -> frozenset[str]:
        return frozenset().union(*(entity.vocabulary for entity in self.entities))


def intent_of(tool_name: str) -> str:
    """Newer releases put the integration's name before the intent's."""
    return tool_name.rpartition("__")[2]


def find_house(messages: Sequence[Message], tools: Sequence[Tool]) -> House | None:
    """None unless the request has both a list of entities and one of Home Assistant's intents as a tool."""
    if not any(intent_of(tool.function.name).startswith("Hass") for tool in tools):
        return None
    return read_house("\n".join(message.content for message in messages if message.role == "system"))


@functools.lru_cache(maxsize=4)
def read_house(system: str) -> House | None:
    text = system.replace("\r\n", "\n")
    entries = ENTRY.findall(text)
    entities = tuple(filter(None, map(_entity, entries))) if len(entries) <= MAX_ENTITIES else ()
    speaker = SPEAKER.search(text)
    return House(entities, *(speaker.groups() if speaker else ())) if entities else None


def _entity(entry: str) -> Entity | None:
    fields = {key: _scalar(value) for key, value in FIELD.findall(entry)}
    names, areas = (tuple(filter(None, map(str.strip, fields.get(key, "").split(", ")))) for key in ("names", "areas"))
    return Entity(names, fields["domain"], areas) if names and DOMAIN.fullmatch(fields.get("domain", "")) else None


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
