"""How far the user's words bear out each part of a reading, as a bonus on its log-probability.

Hints rule nothing out, and count for less the surer the model is. They steady a small model in a language that it
barely knows.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence

from edge.home.cues import find_kinds
from edge.home.house import Entity, Speaker
from edge.home.intents import ALL_TIMERS, CLOCK, DURATION, EVERYONE, FREE_SLOTS, TIMERS
from edge.home.interpreter.grammar import (
    AT,
    BY,
    CHAT,
    END,
    FOR,
    IF,
    IN,
    LATER,
    LEAVE,
    NEXT,
    NO_VALUE,
    UNDO,
    Setting,
    Target,
)
from edge.home.interpreter.likeness import ONE_WORD
from edge.home.interpreter.prompt import steps_in
from edge.home.interpreter.sentence import ACTING_CUES, WELL_NAMED, Sentence, sentences_of
from edge.home.language import fold, trigrams
from edge.home.situation import Situation
from edge.home.steps import CHECK, RUN, Step, meant_among

# The most that each kind of hint adds, give or take a factor. They were set on the development sets.
NAME, KIND, VERB, VALUE, TIME, HERE, IN_TURN, ALONE = 8.0, 3.0, 5.5, 7.0, 8.0, 1.0, 2.0, 3.0
# The probabilities at which a model is believed: without a hint for a part, without one for the verb, and against cues.
TRUSTED, SURE_WITHOUT_VERB, SURE_AGAINST_WORDS = 0.6, 0.85, 0.9
WILD_GUESS, UNTHOUGHT_OF = 0.1, 0.001  # below which a device needs a word that points at it, and its very name
GUESSED_VERB = "turn on"  # what a small model writes for any verb that it does not know
LEAST_TOLD = 0.55  # the likeness at which the words point at a device
EARLIER = 0.7  # how much the turn before counts, where this one does not say
ROOM_TEMPERATURES = range(15, 27)
CUES_OF_VERB: dict[str, dict[str, float]] = {
    "turn on": {"on": 1, "open": 0.5, "play": 0.3},
    "turn off": {"off": 1, "close": 0.5},
    "open": {"open": 1, "more": 0.6, "on": 0.5},
    "close": {"close": 1, "less": 0.6, "off": 0.5, "lock": 0.5},
    "lock": {"lock": 1, "close": 0.9},
    "unlock": {"unlock": 1, "open": 0.9},
    "stop": {"cancel": 1, "pause": 0.6, "off": 0.6},
    "increase": {"more": 0.9},
    "decrease": {"less": 0.9},
    "pause": {"pause": 1.1, "off": 0.7},
    "resume": {"resume": 1, "on": 0.5, "play": 0.5},
    "play": {"play": 1, "on": 0.6},
    "start": {"on": 1, "clean": 0.8},
    "dock": {"dock": 1, "off": 0.8},
    RUN: {"on": 1},
    CHECK: {"question": 1.3},
    LEAVE: {"negation": 1.6, "remark": 1.4},
}
KIND_OF_CUE = {  # for a sentence that names no device
    "add": "todo", "complete": "todo", "play": "media_player", "next": "media_player", "mute": "media_player",
    "resume": "media_player", "clean": "vacuum", "lock": "lock", "unlock": "lock",
}  # fmt: skip
KIND_OF_DOMAIN = {TIMERS.domain: "timers", ALL_TIMERS.domain: "timers", CLOCK.domain: "clock"}


class Hints:
    def __init__(self, situation: Situation) -> None:
        self._table, self._area = situation.table, situation.speaker.area
        self._earlier_steps = steps_in(situation.previous.outcomes, situation)
        self.said, self._earlier = sentences_of(situation)
        said = self.said
        self._is_named = any(each >= WELL_NAMED for each in said.likeness.values())
        self._goes_on = bool(
            said.cues.keys() & {*ACTING_CUES, "question"} or said.numbers or said.kinds or self._earlier.cues
        )
        self._commands = [each for each in said.clauses if each.cues.keys() & ACTING_CUES or each.numbers]
        self._kinds = self._implied_kinds()

    def _implied_kinds(self) -> set[str]:
        """Those that were said; else those of the verb, of the question before, or of the value."""
        said, cues = self.said, {cue for cue, strength in self.said.cues.items() if strength == 1}
        if said.kinds or said.colours:
            return said.kinds or {"light"}
        is_unnamed = not self._is_named or bool(
            said.areas and not any(map(said.has, said.likeness.keys() - said.areas))
        )
        if kinds := {KIND_OF_CUE[cue] for cue in cues if cue in KIND_OF_CUE and is_unnamed} or self._earlier.kinds:
            return kinds
        if said.areas and is_unnamed and cues & {"on", "off"} and "all" not in cues:
            return {"light"}
        if self._is_named or self._earlier_steps:
            return set()
        is_warmth = any(number in ROOM_TEMPERATURES for number in said.numbers) and not said.has_unit("percent")
        return {"climate"} if is_warmth else {"timers"} if said.times and not said.strange else set()

    @functools.cached_property
    def _only_fit(self) -> Entity | None:
        """The one device that the words single out. A small model can barely spell a name in a foreign language."""
        if self.said.is_in_doubt or self.said.cues.keys() & {"all", "except"}:
            return None
        first, second, *_ = sorted((*self._table.entities, TIMERS, CLOCK), key=self.entity, reverse=True)
        return first if self.entity(first) - self.entity(second) >= KIND / 2 and self.singles_out([first]) else None

    def quiet(self, word: str) -> float:
        cues = self.said.cues
        if word == UNDO:
            return (NAME + VERB + KIND) * cues.get("undo", 0) if self._earlier_steps else -math.inf
        if word == CHAT:
            is_command = (self._is_named or self.said.kinds) and (cues.keys() & ACTING_CUES or self.said.numbers)
            return VERB * max(cues.get("question", 0), cues.get("remark", 0)) + NAME / 3 * (not is_command)
        return VERB * bool(cues.keys() & ACTING_CUES - {"add", "play"})

    def target(self, target: Target, done: Sequence[Step] = ()) -> float:
        if target.scope == "named":
            best = max(map(self.entity, target.entities)) + ALONE * (self._only_fit in target.entities)
            if best > KIND and len(self._commands) > max(1, len(done)):
                best += IN_TURN * (self._clause_about(target.entities) is self._commands[len(done)])
            return best / 3 if any(each in step.entities for step in done for each in target.entities) else best
        said, domains = self.said, {each.domain for each in target.entities}
        is_kind, is_all = self._has_kind(domains) and len(domains) == 1, said.cues.get("all", 0)
        fit = 1.0 if is_kind else 0.9 * is_all * (not self._kinds) if len(domains) > 1 else 0.0
        if target.scope == "area":
            return NAME * said.likeness.get(target.area or "", 0) * (0.4 + 0.55 * fit) + KIND * is_kind
        if target.scope == "except":
            return (NAME + KIND) * 1.3 * max(fit, 0.5) if "except" in said.cues else -KIND
        if target.scope == "all":
            return NAME * is_all * fit * (0.5 if said.areas or "except" in said.cues else 1) + KIND * is_kind
        is_meant = target.scope == "any" and not self._is_named and not any(each.domain in domains for each in done)
        is_clear = bool(meant_among(target.entities, Speaker(self._area)))
        return (KIND + NAME * is_meant * (0.55 if is_clear else 0.2)) * is_kind

    def entity(self, entity: Entity) -> float:
        is_kind, said = self._has_kind([entity.domain]), self.said
        is_kin = any(step.domain == entity.domain for step in self._earlier_steps) and not said.kinds
        is_here = self._area in entity.areas and not said.areas
        return NAME * self._likeness(entity) + KIND * (is_kind or is_kin) + HERE * is_here

    def verb(self, verb: str, entities: Sequence[Entity]) -> float:
        said, domain = self._clause_about(entities), entities[0].domain if entities else ""
        cues = said.cues
        if not cues.keys() & ACTING_CUES and not said.numbers and not said.is_in_doubt:
            cues = {cue: EARLIER * each for cue, each in self._earlier.cues.items() if cue in ACTING_CUES} | cues
            if self._is_named and any(step.verb == verb and step.slot != DURATION for step in self._earlier_steps):
                return VERB * EARLIER
        strength = max(cues.get(cue, 0) * weight for cue, weight in CUES_OF_VERB.get(verb, {verb: 1}).items())
        is_change, has_change = verb in ("increase", "decrease"), bool(cues.keys() & {"more", "less"})
        if domain == TIMERS.domain:
            if verb == "set":
                is_running = any(step.domain == domain for step in self._earlier_steps)
                return VERB * (0.8 if said.has_time or said.numbers else -0.5 if is_running else 0.3)
            strength = max(strength, cues.get({"increase": "add", "decrease": "remove"}.get(verb, ""), 0))
            return VERB * strength * (2 if is_change and said.has_time else 1)
        level = self._table.level(domain)
        if not (level and level.unit) or verb in (CHECK, LEAVE):
            return VERB * strength
        has_level = any(level.unit.low <= number <= level.unit.high for number in said.numbers)
        is_way = domain in ("cover", "valve")
        has_share = bool(said.shares) and not (is_way and said.shares == [100])  # that is to open or close it
        has_value = has_level or has_share or (domain == "light" and bool(said.colours))
        is_amount = bool(said.numbers) and (("amount" in cues and has_change) or not has_level)
        if verb == "set":
            return VERB * has_value * (0.9 if is_amount else 1.6)
        if is_change:
            return VERB * strength * (1.8 if is_amount else 0.5 if is_way else 0.7 if has_value else 1)
        return VERB * strength * (0.4 if has_value or is_amount else 1)

    def setting(self, setting: Setting, entities: Sequence[Entity]) -> float:
        said = self._clause_about(entities)
        if setting.value == NO_VALUE:
            return 0 if said.numbers or said.shares or said.colours or self._earlier_steps else VALUE / 2
        if setting.value in said.colours:
            return VALUE
        is_half = isinstance(setting.value, float) and int(setting.value) in said.numbers and 50 in said.shares
        if is_half or setting.value in said.numbers:
            return VALUE * (1.5 if is_half else 1)
        is_earlier = any(step.value == setting.value for step in self._earlier_steps)
        return 0 if said.numbers else VALUE * max(setting.value in said.shares[:1], 0.4 * is_earlier)

    def ending(self, ending: str, steps: Sequence[Step]) -> float:
        """The last of the steps is the one that ends."""
        said = self.said
        lacks_time = said.has_time and not any(step.is_timed for step in steps)
        if ending == NEXT:
            return VERB * (("and" in said.cues or len(self._commands) > len(steps)) + 1.2 * self.names_more(steps) - 1)
        if ending == BY:
            return VALUE if self._clause_about(steps[-1].entities).numbers else -VALUE / 2
        if ending == IF:
            return VERB if "condition" in said.cues else -TIME
        if ending in (IN, FOR):
            return TIME if lacks_time and said.times and (ending == FOR) == ("lasting" in said.cues) else -TIME
        if ending in (AT, LATER):
            return TIME if lacks_time and "later" in said.cues and (ending == AT) == bool(said.clock_numbers) else -TIME
        return 0 if ending == END else -1

    def further_exception(self, entities: Sequence[Entity]) -> float:
        second = sorted([0, 0, *map(self.entity, entities)])[-2]
        return 2 * VERB if second > NAME * WELL_NAMED + KIND else -VERB

    def asked_about(self) -> list[Entity]:
        """For a question that names nothing: all of its kind, with the sensors that are named after it."""
        if self._is_named or not self.said.kinds:
            return []
        house, language = self._table.house, self.said.language
        sensors = (
            each for each in house.of_domain("sensor") if find_kinds(fold(each.name), language) & self.said.kinds
        )
        return [*(each for kind in sorted(self.said.kinds) for each in house.of_domain(kind)), *sensors]

    def bears_out(self, verb: str, entities: Sequence[Entity], of_target: float, of_verb: float) -> bool:
        """Whether the words ask for this, given the model's probability of each part. A sure model needs less."""
        said, entity, probability = self.said, entities[0], of_target * of_verb
        if self._clause_about(entities).is_in_doubt:
            return probability > SURE_AGAINST_WORDS
        is_named = self._likeness(entity) >= WELL_NAMED and entity.domain in ("scene", "script")
        has_text = any(action.slot in FREE_SLOTS for action in self._table.actions(entity.domain, verb))
        if not (is_named or self.verb(verb, entities) >= VERB / (3 if has_text else 2)):
            knows_the_verb = self.singles_out(entities) and said.strange and verb != GUESSED_VERB
            return (of_verb if knows_the_verb else probability) > SURE_WITHOUT_VERB
        if (
            said.cues.keys() & {"all", "except"}
            or (has_text and self.points_at(entities))
            or self.singles_out(entities)
        ):
            return True
        if self._is_elsewhere(entities) or said.names_an_absent_thing:
            return probability > SURE_AGAINST_WORDS
        has_verb = bool(said.cues.keys() & ACTING_CUES)  # else a strange word may be the verb, and not part of a name
        may_be_absent = has_verb and (said.qualifies_a_device or (bool(said.strange) and of_target < UNTHOUGHT_OF))
        return of_target > TRUSTED or (
            self.points_at(entities) and not may_be_absent and not self._has_an_equal(entities)
        )

    def neighbours(self, verb: str, entities: Sequence[Entity]) -> list[Entity]:
        """Where only a room was said, and no verb: its other kinds of device, which fit as well."""
        said, entity = self.said, entities[0]
        if self._has_kind([entity.domain]) or said.has(entity.name) or self.verb(verb, entities) >= VERB / 2:
            return []
        placed = (each for area in said.areas.intersection(entity.areas) for each in self._table.house.in_area(area))
        others = [each for each in placed if each.domain != entity.domain and self._table.actions(each.domain)]
        return sorted(others, key=lambda each: -self.entity(each))

    def points_at(self, entities: Sequence[Entity]) -> bool:
        """Whether anything that was said has to do with them."""
        return any(self._likeness(each) >= LEAST_TOLD or self._has_kind([each.domain]) for each in entities)

    def singles_out(self, entities: Sequence[Entity]) -> bool:
        """By a name, by area and kind, or as the one that was just spoken of."""
        return any(
            (self._has_kind([entity.domain]) and not self.said.areas.isdisjoint(entity.areas))
            or self._likeness(entity) >= min(WELL_NAMED, EARLIER)
            for entity in entities
        )

    def _is_elsewhere(self, entities: Sequence[Entity]) -> bool:
        """Whether another area than theirs was said, if only in part."""
        own, likeness = {area for entity in entities for area in entity.areas}, self.said.likeness
        best = max(self.said.near_areas, key=lambda area: (likeness[area], area in own), default=None)
        return bool(own and best and best not in own and self.said.areas.isdisjoint(own))

    def _has_an_equal(self, entities: Sequence[Entity]) -> bool:
        """Whether the words fit another device as well, so that only the model could tell the two apart."""
        others = (each for each in self._table.house.of_domain(entities[0].domain) if each not in entities)
        if tuple(meant_among(self._table.house.of_domain(entities[0].domain), Speaker(self._area))) == tuple(entities):
            return False
        return any(self.entity(each) > self.entity(entities[0]) - HERE for each in others)

    def _clause_about(self, entities: Sequence[Entity]) -> Sentence:
        """The one of several commands that names them best. Else the whole sentence."""

        def fit(clause: Sentence) -> float:
            named = max((self._by_name(each, clause.likeness) for each in entities[:8]), default=0)
            return named + any(each.domain in clause.kinds for each in entities[:1])

        fitting = sorted((each for each in self._commands if fit(each) >= ONE_WORD), key=fit)
        return fitting[-1] if fitting and len(self._commands) > 1 else self.said

    def _likeness(self, entity: Entity) -> float:
        said, is_kind = self.said, self._has_kind([entity.domain])
        is_last = any(entity in step.entities for step in self._earlier_steps)
        if entity in (TIMERS, CLOCK, EVERYONE):
            is_meant = "announce" in said.cues if entity is EVERYONE else is_kind
            return max(is_meant * (0.5 if entity is CLOCK else 0.9), EARLIER * (is_last and not self._is_named))
        area = max((said.likeness.get(each, 0) for each in entity.areas), default=0)
        likeness = self._by_name(entity, said.likeness)
        if is_kind and area >= WELL_NAMED and not said.has(entity.name) and self._is_named_after_area(entity):
            return 0.5  # "the lights in the hall" are not just the Hall Light
        is_alone = len(self._table.house.of_domain(entity.domain)) == 1
        likeness = max(likeness, area * (0.8 if is_kind else 0.45), 0.6 * (is_alone and is_kind))
        if said.areas and entity.areas and said.areas.isdisjoint(entity.areas) and likeness < 1:
            likeness /= 2
        if not self._is_named and self._goes_on and (is_kind or not said.kinds):
            likeness = max(likeness, EARLIER * max(is_last, self._by_name(entity, self._earlier.likeness)))
        return likeness

    def _by_name(self, entity: Entity, likeness: Mapping[str, float]) -> float:
        return max(likeness.get(label, 0) for label in (*entity.names, self._table.description(entity)))

    def _is_named_after_area(self, entity: Entity) -> bool:
        """And has others of its kind beside it."""
        name, area = fold(entity.name), fold(entity.area or "")
        has_kin = sum(each.domain == entity.domain for each in self._table.house.in_area(entity.area or "")) > 1
        return has_kin and area in name and len(name.replace(area, "").split()) == 1 and len(name) - len(area) < 9

    def _has_kind(self, domains: Iterable[str]) -> bool:
        return any(KIND_OF_DOMAIN.get(domain, domain) in self._kinds for domain in domains)

    def names_more(self, steps: Sequence[Step]) -> bool:
        """Whether a name or a kind of device was said that no step accounts for."""
        said, entities = self.said, [entity for step in steps for entity in step.entities]
        labels = fold(" ".join(label for each in entities for label in (*each.names, *each.areas)))
        if "except" in said.cues:
            return False
        is_named = any(
            each >= WELL_NAMED and len(trigrams(fold(name)) - trigrams(labels)) > 2
            for name, each in said.likeness.items()
        )
        kinds = said.kinds - {each.domain for each in entities} - find_kinds(labels, said.language)
        has_clauses = "and" in said.cues or len(self._commands) > len(steps)
        return is_named or (has_clauses and any(map(self._table.house.of_domain, kinds)))
