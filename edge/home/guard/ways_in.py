"""Which entities are ways into the house, and which steps open them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edge.home.house import Entity, State
from edge.home.language import FALLBACK, Language, fold, load_language
from edge.home.reach import slug
from edge.home.steps import CHECK, Step

GUARDED_DOMAINS = frozenset(("lock", "cover", "valve"))
BLIND_CLASSES = ("awning", "blind", "curtain", "shade", "shutter")
GATE_CLASSES = ("door", "garage", "gate")
SHUTTING_VERBS = ("lock", "close", "stop")


@dataclass(frozen=True)
class WaysIn:
    languages: tuple[Language, ...]
    states: Mapping[Entity, State]
    guarded: Sequence[str] = ()  # the owner's further entities
    free: Sequence[str] = ()  # the owner's covers

    def includes(self, entity: Entity) -> bool:
        if is_listed(entity, self.guarded):
            return True
        return entity.domain in GUARDED_DOMAINS and not (entity.domain == "cover" and self._is_blind(entity))

    def opens(self, step: Step) -> bool:
        """Nobody can tell which way a gate on a switch moves, so all that is done to it counts."""
        is_shutting = step.verb in SHUTTING_VERBS or (
            step.slot == "position" and step.verb == "set" and step.value == 0
        )
        is_harmless = step.verb == CHECK or (is_shutting and step.domain in GUARDED_DOMAINS)
        return not is_harmless and any(map(self.includes, step.entities))

    def _is_blind(self, cover: Entity) -> bool:
        """A word for a gate outweighs all but the owner's list, since a garage's door may be a shutter."""
        if is_listed(cover, self.free):
            return True
        blinds, gates = _words(self.languages)
        names = rest = fold(" ".join(cover.names))
        for word in blinds:
            rest = rest.replace(word, " ")
        if any(word in f"{rest} {fold(' '.join(cover.areas))}" for word in gates):
            return False
        state = self.states.get(cover)
        known = state.attributes.get("device_class") if state else None
        return known in BLIND_CLASSES if known else rest != names


def is_listed(entity: Entity, listed: Sequence[str]) -> bool:
    """By a name, an alias, a script's tool, or the id that Home Assistant would make of a name."""
    if not listed:
        return False
    spellings = {slug(fold(each)) for name in entity.names for each in (name, f"{entity.domain}.{name}")}
    return not spellings.isdisjoint(slug(fold(each)) for each in listed)


@functools.lru_cache(maxsize=4)
def _words(languages: tuple[Language, ...]) -> tuple[list[str], list[str]]:
    """For blinds, the longest first, and for gates. Devices come with English names in any house."""

    def words(key: str, classes: Sequence[str]) -> set[str]:
        every = (*languages, load_language(FALLBACK))
        listed = {word for each in every for word, kind in each.listed("cover_classes").items() if kind in classes}
        return {word for word in listed | {fold(word) for each in every for word in each.words.names[key]} if word}

    gates = words("gates", GATE_CLASSES)
    return sorted(words("blinds", BLIND_CLASSES) - gates, key=len, reverse=True), sorted(gates)
