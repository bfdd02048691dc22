"""Which devices the user's words point at, as a bonus for each, and which of the words are about which device."""

import functools
from collections.abc import Iterable, Mapping, Sequence

from edge.home.cues import find_kinds
from edge.home.house import Entity, Speaker
from edge.home.intents import ALL_TIMERS, CLOCK, EVERYONE, TIMERS
from edge.home.interpreter.grammar import NamedTarget
from edge.home.interpreter.likeness import ONE_WORD
from edge.home.interpreter.prompt import steps_in
from edge.home.interpreter.sentence import ACTING_CUES, WELL_NAMED, Sentence, sentences_of
from edge.home.language import fold, trigrams
from edge.home.situation import Situation
from edge.home.steps import Step, meant_among

# The most that each kind of hint adds, give or take a factor. They were set on the development sets.
NAME, KIND, HERE, IN_TURN, ALONE, FURTHER = 8.0, 3.0, 1.0, 3.0, 3.0, 5.5
LEAST_TOLD = 0.55  # the likeness at which the words point at a device
EARLIER = 0.7  # how much the turn before counts, where this one does not say
ROOM_TEMPERATURES = range(15, 27)
KIND_OF_CUE = {  # for a sentence that names no device
    "add": "todo", "complete": "todo", "play": "media_player", "next": "media_player", "mute": "media_player",
    "resume": "media_player", "clean": "vacuum", "lock": "lock", "unlock": "lock",
}  # fmt: skip
KIND_OF_DOMAIN = {TIMERS.domain: "timers", ALL_TIMERS.domain: "timers", CLOCK.domain: "clock"}


class Mentions:
    def __init__(self, situation: Situation) -> None:
        self._table, self._area = situation.table, situation.speaker.area
        self.earlier_steps = steps_in(situation.previous.outcomes, situation)
        self.said, self.earlier, self._is_answer = sentences_of(situation)
        said = self.said
        self.is_named = any(each >= WELL_NAMED for each in said.likeness.values())
        # An answer to a question is about the room that was said before it.
        self.areas = said.areas or (self.earlier.areas if self._is_answer and not self.is_named else set())
        self._goes_on = bool(
            said.cues.keys() & {*ACTING_CUES, "question"} or said.numbers or said.kinds or self._is_answer
        )
        clauses = () if "except" in said.cues else said.clauses  # an exception is part of one command
        self._commands = [each for each in clauses if each.is_command and each.has_device and not each.is_in_doubt]
        self._kinds = self._implied_kinds()
        self._words: dict[tuple[Entity, ...], Sentence] = {}

    @property
    def has_a_command(self) -> bool:
        """In a clause of its own, whatever the others ask or remark."""
        return bool(self._commands) and len(self.said.clauses) > 1

    def words_about(self, entities: Sequence[Entity]) -> Sentence:
        """The commands among the clauses about them, without any aside. If there are none, the whole sentence."""
        if (key := tuple(entities[:8])) not in self._words:
            clauses = self.said.clauses
            is_theirs = next((self._is_about(each, key) for each in clauses if each.has_device), True)
            theirs = []
            for clause in clauses:  # one without a device goes on about the one before
                is_theirs = self._is_about(clause, key) if clause.has_device else is_theirs
                theirs += [clause] * (is_theirs and clause.is_command)
            kept = [each for each in theirs if not each.is_in_doubt] or theirs
            self._words[key] = self.said.part(kept) if key and 0 < len(kept) < len(clauses) else self.said
        return self._words[key]

    def has_a_command_left(self, steps: Sequence[Step]) -> bool:
        """Whether one of several clauses has a verb and a device of its own, and no step."""
        has_step = (any(self._is_about(each, step.entities) for step in steps) for each in self._commands)
        return len(self._commands) > 1 and not all(has_step)

    def offered(self, entities: Sequence[Entity]) -> list[Entity]:
        """Those that the exchange before named, if this sentence says no more than "both"."""
        if self.said.has_device:
            return []
        return [each for each in entities if any(map(self.earlier.has, each.names))]

    def target(self, target: NamedTarget, done: Sequence[Step] = ()) -> float:
        if target.scope == "named":
            best = max(map(self.bonus, target.entities)) + ALONE * (self._only_fit in target.entities)
            if best > KIND and len(self._commands) > max(1, len(done)):
                best += IN_TURN * (self._is_about(self._commands[len(done)], target.entities))
            return best / 3 if any(each in step.entities for step in done for each in target.entities) else best
        said, domains = self.said, {each.domain for each in target.entities}
        is_kind, is_all = self.has_kind(domains) and len(domains) == 1, said.cues.get("all", 0)
        fit = 1.0 if is_kind else 0.9 * is_all * (not self._kinds) if len(domains) > 1 else 0.0
        if target.scope == "area":
            return NAME * said.likeness.get(target.area or "", 0) * (0.4 + 0.55 * fit) + KIND * is_kind
        if target.scope == "except":
            return (NAME + KIND) * 1.3 * max(fit, 0.5) if "except" in said.cues else -KIND
        if target.scope == "all":
            fit = 1.0 if is_all and len(self.offered(target.entities)) > 1 else fit
            fit /= 2 if len(domains) > 1 and self._hints_at_a_routine else 1
            return NAME * is_all * fit * (0.5 if said.areas or "except" in said.cues else 1) + KIND * is_kind
        is_meant = target.scope == "any" and not self.is_named and not any(each.domain in domains for each in done)
        is_clear = bool(meant_among(target.entities, Speaker(self._area)))
        return (KIND + NAME * is_meant * (0.55 if is_clear else 0.2)) * is_kind

    def bonus(self, entity: Entity) -> float:
        is_kind, said = self.has_kind([entity.domain]), self.said
        is_kin = any(step.domain == entity.domain for step in self.earlier_steps) and not said.kinds
        is_here = self._area in entity.areas and not self.areas
        likeness = self.likeness(entity)
        is_stray = entity is TIMERS and not (likeness or said.has_time)  # a small model's guess at any odd sentence
        return NAME * likeness + KIND * ((is_kind or is_kin) - is_stray) + HERE * is_here

    def further_exception(self, entities: Sequence[Entity]) -> float:
        second = sorted([0, 0, *map(self.bonus, entities)])[-2]
        return 2 * FURTHER if second > NAME * WELL_NAMED + KIND else -FURTHER

    def asked_about(self) -> list[Entity]:
        """For a question that names no device: all of its kind and place, with the sensors that are named after it."""
        said = self.said
        if not said.kinds or said.has_a_whole_name:
            return []
        house, language = self._table.house, self.said.language
        sensors = (
            each for each in house.of_domain("sensor") if find_kinds(fold(each.name), language) & self.said.kinds
        )
        found = [*(each for kind in sorted(said.kinds) for each in house.of_domain(kind)), *sensors]
        return [each for each in found if not said.areas or not said.areas.isdisjoint(each.areas)]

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

    def points_at(self, entities: Sequence[Entity]) -> bool:
        """Whether anything that was said has to do with them."""
        return any(self.likeness(each) >= LEAST_TOLD or self.has_kind([each.domain]) for each in entities)

    def takes_in(self, entities: Sequence[Entity]) -> bool:
        """Whether the words mean every one of them. A bare "both" or "all" means no whole kind."""
        is_group = len(entities) > 1 and self.said.cues.keys() & {"all", "except"}
        is_told = self.said.has_device or len({each.domain for each in entities}) > 1
        is_told |= self.offered(entities) == list(entities)
        return bool(is_group and is_told) or all(self.singles_out([each]) for each in entities)

    def singles_out(self, entities: Sequence[Entity]) -> bool:
        """By a name, by area and kind, or as the one that was just spoken of."""
        return any(
            (self.has_kind([entity.domain]) and not self.said.areas.isdisjoint(entity.areas))
            or self.likeness(entity) >= min(WELL_NAMED, EARLIER)
            for entity in entities
        )

    def is_elsewhere(self, entities: Sequence[Entity]) -> bool:
        """Whether another area than theirs was said, if only in part."""
        own = {area for entity in entities for area in entity.areas}
        said = self.words_about(entities) if len(self._commands) > 1 else self.said
        best = max(said.near_areas, key=lambda area: (said.likeness[area], area in own), default=None)
        return bool(own and best and best not in own and said.areas.isdisjoint(own))

    def has_an_equal(self, entities: Sequence[Entity]) -> bool:
        """Whether the words fit another device as well, so that only the model could tell the two apart."""
        others = (each for each in self._table.house.of_domain(entities[0].domain) if each not in entities)
        if tuple(meant_among(self._table.house.of_domain(entities[0].domain), Speaker(self._area))) == tuple(entities):
            return False
        least = self.bonus(entities[0]) - HERE
        return any(self.bonus(each) > least for each in others)

    def likeness(self, entity: Entity) -> float:
        said, is_kind = self.said, self.has_kind([entity.domain])
        is_last = any(entity in step.entities for step in self.earlier_steps)
        if entity in (TIMERS, CLOCK, EVERYONE):
            is_meant = "announce" in said.cues if entity is EVERYONE else is_kind
            return max(
                is_meant * (0.5 if entity is CLOCK and "question" not in said.cues else 0.9),
                EARLIER * (is_last and not self.is_named),
            )
        area = max((said.likeness.get(each, 0) for each in entity.areas), default=0)
        likeness = self._by_name(entity, said.likeness)
        if is_kind and area >= WELL_NAMED and not said.has(entity.name) and self._is_named_after_area(entity):
            return 0.5  # "the lights in the hall" are not just the Hall Light
        is_alone = len(self._table.house.of_domain(entity.domain)) == 1
        likeness = max(likeness, area * (0.8 if is_kind else 0.45), 0.6 * (is_alone and is_kind))
        areas = self.words_about([entity]).areas if len(self._commands) > 1 else said.areas
        if areas and entity.areas and areas.isdisjoint(entity.areas) and likeness < 1:
            likeness /= 2
        if not self.is_named and self._goes_on and (is_kind or not said.kinds):
            likeness = max(likeness, EARLIER * max(is_last, self._by_name(entity, self.earlier.likeness)))
        return likeness

    def has_kind(self, domains: Iterable[str]) -> bool:
        return any(KIND_OF_DOMAIN.get(domain, domain) in self._kinds for domain in domains)

    def _implied_kinds(self) -> set[str]:
        """Those that were said; else those of the verb, of the question before, or of the value."""
        said, cues = self.said, {cue for cue, strength in self.said.cues.items() if strength == 1}
        if said.kinds or said.colours:
            return said.kinds or {"light"}
        is_unnamed = not self.is_named or bool(said.areas and not said.has_a_whole_name)
        if kinds := {KIND_OF_CUE[cue] for cue in cues if cue in KIND_OF_CUE and is_unnamed} or self.earlier.kinds:
            return kinds
        if said.areas and is_unnamed and self.earlier_steps:
            return {step.domain for step in self.earlier_steps}
        if "pause" in cues and is_unnamed and not self.earlier_steps:
            return {"media_player"}
        if said.areas and is_unnamed and cues & {"on", "off"} and "all" not in cues:
            return {"light"}
        if said.has_device or self.earlier_steps:
            return set()
        is_warmth = any(number in ROOM_TEMPERATURES for number in said.numbers) and not said.has_unit("percent")
        return {"climate"} if is_warmth else {"timers"} if said.times and not said.strange else set()

    @functools.cached_property
    def _only_fit(self) -> Entity | None:
        """The one device that the words single out. A small model can barely spell a name in a foreign language."""
        if self.said.is_in_doubt or self.said.cues.keys() & {"all", "except"} or len(self._commands) > 1:
            return None
        first, second, *_ = sorted((*self._table.entities, TIMERS, CLOCK), key=self.bonus, reverse=True)
        return first if self.bonus(first) - self.bonus(second) >= KIND / 2 and self.singles_out([first]) else None

    @functools.cached_property
    def _hints_at_a_routine(self) -> bool:
        """A script or a scene may be what "everything" means."""
        routines = (*self._table.runnable, *self._table.house.of_domain("scene"))
        return any(self._by_name(each, self.said.likeness) >= LEAST_TOLD for each in routines)

    def _by_name(self, entity: Entity, likeness: Mapping[str, float]) -> float:
        return max(likeness.get(label, 0) for label in (*entity.names, self._table.description(entity)))

    def _is_named_after_area(self, entity: Entity) -> bool:
        """And has others of its kind beside it."""
        name, area = fold(entity.name), fold(entity.area or "")
        has_kin = sum(each.domain == entity.domain for each in self._table.house.in_area(entity.area or "")) > 1
        return has_kin and area in name and len(name.replace(area, "").split()) == 1 and len(name) - len(area) < 9

    def _is_about(self, clause: Sentence, entities: Sequence[Entity]) -> bool:
        """By a name. Else by kind and area, unless it names something else."""
        if any(self._by_name(each, clause.likeness) >= WELL_NAMED for each in entities):
            return True
        labels = {label for each in entities for label in (*each.names, *each.areas)}
        named = {label for label, likeness in clause.likeness.items() if likeness >= WELL_NAMED}
        if named and named.isdisjoint(labels):
            return False
        is_kind = any(KIND_OF_DOMAIN.get(each.domain, each.domain) in clause.kinds for each in entities)
        has_word = any(self._by_name(each, clause.likeness) >= ONE_WORD for each in entities)
        return is_kind or has_word or bool(named and not clause.kinds)
