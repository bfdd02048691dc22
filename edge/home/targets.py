"""Finds the entities that a phrase names: "kitchen lights", "front door", "reading lamp"."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from edge.api.messages import Function
from edge.home.actions import slots_of
from edge.home.house import Entity, House
from edge.home.words import Words, has_all, has_word, is_same_word, words_of

# The model writes its phrases in English, whatever the user speaks.
EVERY = frozenset(("all", "every", "both"))
PLACING = frozenset(("in", "on", "of", "at"))
FILLERS = frozenset(("the", "a", "my", "our", "to", "from", "s", *PLACING, *EVERY))


@dataclass(frozen=True)
class Target:
    """One or more entities of one domain. A floor's entities are known only to Home Assistant."""

    entities: tuple[Entity, ...]
    floor: str | None = None

    @property
    def domain(self) -> str:
        return self.entities[0].domain

    @property
    def is_guarded(self) -> bool:
        return self.entities[0].is_guarded


class Phrase:
    def __init__(self, text: str, house: House, ignored: Collection[str] = ()) -> None:
        """`ignored` words say what is to be set, such as "brightness"."""
        self._house = house
        self._said = respaced(words_of(text), house)
        cut = next((at for at, word in enumerate(self._said) if at and word in PLACING), 0)
        ordered = (*self._said[cut:], *self._said[:cut])  # the thing comes last: "lamp in hall" is "hall lamp"
        self.words = tuple(word for word in ordered if word not in FILLERS and word not in ignored)
        self._forms = {word: {each for each in house.vocabulary if is_same_word(word, each)} for word in self.words}
        self.is_plural = not EVERY.isdisjoint(self._said) or any(word.endswith("s") for word in self.words[-1:])
        self.touches_house = any(self._forms.values())

    def unexplained(self, entity: Entity) -> Words:
        """The words that are not in its names, its area or its domain."""
        return tuple(word for word in self.words if self._forms[word].isdisjoint(entity.vocabulary))

    def describes(self, entities: Sequence[Entity]) -> list[Entity]:
        """Those that account for every word."""
        return [entity for entity in entities if not self.unexplained(entity)]

    def resembles(self, entities: Sequence[Entity]) -> list[Entity]:
        """Those to which only the last word is strange: "hall lamp" may be the hall light; "attic light" is not."""
        owners = {each.domain for each in self._house.entities if self.unexplained(each)[-1:] != self.words[-1:]}
        # A word that the house has for something else is no synonym, though one light may stand for another.
        return [
            each
            for each in entities
            if self.unexplained(each) == self.words[-1:] and owners <= {each.domain} & {"light"}
        ]

    def choose(self, described: Sequence[Entity]) -> Target | None:
        """What is meant among entities that all fit. None if that is unclear."""
        spelt = [each for each in described if any(self._spells(name) for name in each.name_words)]
        named = [each for each in described if any(has_all(self._said, name) for name in each.name_words)]
        placed = [each for each in described if any(has_all(self._said, area) for area in each.area_words)]
        here = [each for each in described if self._house.speaker_area in each.areas]
        if not EVERY.isdisjoint(self._said):
            return self._group(placed or described)
        for found in (spelt, [] if self.is_plural else named, described):
            if len(found) == 1:
                return Target((found[0],))
        if kind := [each for each in described if has_all(self._said, words_of(each.domain))]:
            placed, here = ([each for each in group if each in kind] for group in (placed, here))
        return self._group(placed or here)

    def _spells(self, name: Words) -> bool:
        return {word for word in name if word not in FILLERS} == set(self.words)

    def _group(self, entities: Sequence[Entity]) -> Target | None:
        if len({entity.domain for entity in entities}) != 1:
            return None
        return Target(tuple(entities)) if len(entities) == 1 or self.is_plural or not entities[0].is_guarded else None


def selectors(target: Target, house: House, function: Function) -> list[dict[str, Any]]:
    """The arguments of the fewest calls that reach the target and nothing else. Empty if none do."""
    slots, entities = slots_of(function), target.entities
    domain = {"domain": [target.domain]} if "domain" in slots else {}
    if target.floor:
        return [{"floor": target.floor, **domain}] if "floor" in slots else []
    kin = [entity for entity in house.entities if entity.domain == target.domain]
    area = entities[0].area
    if len(entities) > 1 and area and "area" in slots and entities == tuple(each for each in kin if each.area == area):
        return [{"area": area, **domain}]
    if len(entities) > 1 and domain and entities == tuple(kin):
        return [domain]
    found = []
    for entity in entities:
        twins = [each for each in kin if entity.name.casefold() in map(str.casefold, each.names)]
        if len(twins) == 1:
            found.append({"name": entity.name, **domain})
        elif entity.area and "area" in slots and sum(each.area == entity.area for each in twins) == 1:
            found.append({"name": entity.name, "area": entity.area, **domain})
        else:
            return []
    return found


def respaced(words: Words, house: House) -> Words:
    """As the house spells them: "back yard" for its "backyard", "nightlight" for its "night light"."""
    spelt: list[str] = []
    vocabulary = house.vocabulary
    for word in words:
        cuts = (cut for cut in range(3, len(word) - 2) if word[:cut] in vocabulary and word[cut:] in vocabulary)
        if spelt and spelt[-1] + word in vocabulary and not {spelt[-1], word} <= vocabulary:
            spelt[-1] += word
        elif (cut := next(cuts, 0)) and not has_word(tuple(vocabulary), word):
            spelt += [word[:cut], word[cut:]]
        else:
            spelt.append(word)
    return tuple(spelt)
