"""How far the user's words bear out each part of a reading, as a bonus on its log-probability.

Hints rule nothing out, and count for less the surer the model is. They steady a small model in a language that it
barely knows.
"""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from edge.home.cues import TIME_CUES, Quantity, find_cues, find_kinds, find_listed, find_quantities, find_shares
from edge.home.house import Entity
from edge.home.intents import ALL_TIMERS, CLOCK, DURATION, EVERYONE, TIMERS, IntentTable
from edge.home.interpreter.grammar import (
    AT,
    BY,
    CHAT,
    END,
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
from edge.home.interpreter.prompt import steps_in
from edge.home.language import QUESTION_MARKS, fold, trigrams
from edge.home.situation import MAX_SAID, Situation
from edge.home.steps import CHECK, RUN, SECONDS_OF, Step

NAME, KIND, VERB, VALUE, TIME, HERE = 7.0, 2.5, 4.0, 6.0, 8.0, 1.0
LEAST_LIKENESS, WELL_NAMED = 0.3, 0.7
EARLIER = 0.7  # how much the turn before counts, where this one does not say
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
    CHECK: {"question": 1.2},
    LEAVE: {"negation": 1.6, "remark": 1.4},
}
ACTING_CUES = {"on", "off", "open", "close", "lock", "unlock", "more", "less", "pause", "resume", "next", "undo"}
KIND_OF_DOMAIN = {TIMERS.domain: "timers", ALL_TIMERS.domain: "timers", CLOCK.domain: "clock"}
SENTENCE_END = re.compile(rf"(?<=[.!。{QUESTION_MARKS}])\s")


class Hints:
    def __init__(self, situation: Situation) -> None:
        self._situation, self._names = situation, _name_index(situation.table)
        language, previous = situation.language, situation.previous
        self._said = said = fold(situation.said)
        self._earlier_steps = steps_in(previous.outcomes, situation)
        is_answer = previous.reply[-1:] in (*QUESTION_MARKS, language.phrases.question[-1])
        asked = previous.reply[-MAX_SAID:] if is_answer else ""
        self._likeness = self._names.likeness(said)
        self._earlier_likeness = self._names.likeness(fold(asked) + " " + fold((previous.said or "")[:MAX_SAID]))
        plain = self._without_names(situation.said)
        self.cues, self._kinds = find_cues(fold(plain), language), find_kinds(said, language)
        self.quantities = find_quantities(plain, language)
        self._shares = find_shares(fold(plain), language)
        self._words = [*find_listed(said, language, "color"), *find_listed(said, language, "color_temperature_names")]
        self._earlier_cues: dict[str, float] = {}
        if situation.answer == "yes" and asked:
            offer = self._without_names(SENTENCE_END.split(asked)[-1])
            self.cues = {cue: each for cue, each in find_cues(fold(offer), language).items() if cue != "question"}
            self.quantities, self._likeness = find_quantities(offer, language), self._names.likeness(fold(asked))
            self._kinds = find_kinds(fold(asked), language)
        elif asked and previous.said:
            self._earlier_cues = find_cues(fold(self._without_names(previous.said[:MAX_SAID])), language)
            self._kinds = self._kinds or find_kinds(fold(f"{previous.said[:MAX_SAID]} {asked}"), language)
        self._is_named = any(each >= WELL_NAMED for each in self._likeness.values())
        self._areas_said = {area for area in self._names.areas if self._likeness.get(area, 0) >= WELL_NAMED}

    @property
    def numbers(self) -> list[float]:
        """Those that were said with no unit of time. A spelt "one" is too often an article."""
        plain = (each for each in self.quantities if each.unit not in SECONDS_OF)
        return [each.number for each in plain if each.is_digits or each.number > 1 or (each.unit and each.number)]

    @property
    def has_time(self) -> bool:
        return bool(self.cues.keys() & {*TIME_CUES}) or any(each.number for each in self._times)

    @property
    def forbids(self) -> bool:
        return any(self.cues.get(cue, 0) == 1 for cue in ("negation", "remark"))

    def durations(self) -> list[int]:
        """In seconds: all the times together, then each one, with what "half" and "quarter" may do to them."""
        parts = [round((each.number or 1) * SECONDS_OF[str(each.unit)]) for each in self._times]
        loose = [each.number for each in self.quantities if each.unit is None and each.number > 1]
        if len(parts) == 1 and (shares := [share for share in self._shares if share in (25, 50, 75)]):
            size, count = SECONDS_OF[str(self._times[0].unit)], self._times[0].number
            fraction = size * shares[0] // 100
            return [parts[0] + fraction] if count > 1 and shares[0] != 75 else [fraction, size + fraction]
        if len(parts) == 1 and loose and self._times[0].unit == "hours":
            return [parts[0], parts[0] + int(loose[-1]) * 60]
        is_one = len({each.unit for each in self._times}) == len(parts) > 0
        return [sum(parts)] if is_one else parts or [int(number * 60) for number in loose]

    def quiet(self, word: str) -> float:
        if word == UNDO:
            return (NAME + VERB) * self.cues.get("undo", 0) if self._earlier_steps else -math.inf
        if word == CHAT:
            return VERB * max(self.cues.get("question", 0), self.cues.get("remark", 0)) + NAME / 3
        return VERB * bool(self.cues.keys() & ACTING_CUES) + NAME / 4

    def target(self, target: Target, done: Sequence[Step] = ()) -> float:
        if target.scope == "named":
            best = max(map(self.entity, target.entities))
            return best / 2 if any(each in step.entities for step in done for each in target.entities) else best
        domains = {each.domain for each in target.entities}
        is_kind, is_all = self._has_kind(domains) and len(domains) == 1, self.cues.get("all", 0)
        fit = 1.0 if is_kind else 0.9 * is_all * (not self._kinds) if len(domains) > 1 else 0.0
        if target.scope == "area":
            return NAME * self._likeness.get(target.area or "", 0) * (0.4 + 0.55 * fit) + KIND * is_kind
        if target.scope == "except":
            return (NAME + KIND) * 1.3 * self.cues.get("except", 0) * max(fit, 0.5)
        if target.scope == "all":
            return NAME * is_all * fit * (0.5 if self._areas_said or "except" in self.cues else 1) + KIND * is_kind
        return (KIND + NAME * 0.55 * (target.scope == "any" and not self._is_named)) * is_kind

    def entity(self, entity: Entity) -> float:
        is_kind = self._has_kind([entity.domain])
        if entity in (TIMERS, CLOCK, EVERYONE):
            is_meant = "announce" in self.cues if entity is EVERYONE else is_kind
            is_followed = any(entity in step.entities for step in self._earlier_steps) and not self._is_named
            return NAME * max(is_meant * (0.5 if entity is CLOCK else 1), EARLIER * is_followed) + KIND * is_meant
        is_alone = len(self._situation.house.of_domain(entity.domain)) == 1
        area = max((self._likeness.get(each, 0) for each in entity.areas), default=0)
        likeness = max(
            self._of(entity, self._likeness), area * (0.8 if is_kind else 0.45), 0.6 * (is_alone and is_kind)
        )
        if self._areas_said and entity.areas and self._areas_said.isdisjoint(entity.areas) and likeness < 1:
            likeness /= 2
        if not self._is_named and (is_kind or not self._kinds):
            is_last = any(entity in step.entities for step in self._earlier_steps)
            likeness = max(likeness, EARLIER * max(is_last, self._of(entity, self._earlier_likeness)))
        is_kin = any(step.domain == entity.domain for step in self._earlier_steps) and not self._kinds
        is_here = self._situation.speaker.area in entity.areas and not self._areas_said
        return NAME * likeness + KIND * (is_kind or is_kin) + HERE * is_here

    def verb(self, verb: str, entities: Sequence[Entity], table: IntentTable) -> float:
        domain = entities[0].domain if entities else ""
        cues = self.cues
        if not cues.keys() & ACTING_CUES and not self.numbers and "question" not in cues:
            cues = {cue: EARLIER * each for cue, each in self._earlier_cues.items() if cue in ACTING_CUES} | cues
            if any(step.verb == verb for step in self._earlier_steps) and not self.forbids:
                return VERB * EARLIER
        strength = max(cues.get(cue, 0) * weight for cue, weight in CUES_OF_VERB.get(verb, {verb: 1}).items())
        if domain == TIMERS.domain and verb == "set":
            strength = 0.8 if self.has_time or self.numbers else 0.3
        elif verb == "set":
            has_word = bool(self._words) and domain == "light"
            is_amount = "amount" in cues and bool(cues.keys() & {"more", "less"})
            strength = (0.9 if is_amount else 1.5) if self.numbers or has_word else 1.2 * bool(self._shares)
        elif verb in ("increase", "decrease") and (self.numbers or domain == TIMERS.domain):
            strength *= 1.8 if "amount" in cues or domain == TIMERS.domain else 1
        elif (verb in ("increase", "decrease") and domain in ("cover", "valve")) or (
            verb not in (CHECK, LEAVE) and self.numbers and table.level(domain) and domain != TIMERS.domain
        ):
            strength /= 2
        return VERB * strength

    def setting(self, setting: Setting) -> float:
        if setting.value == NO_VALUE:
            return 0 if self.numbers or self._shares or self._words or self._earlier_steps else VALUE / 2
        if setting.value in self._words:
            return VALUE
        is_half = isinstance(setting.value, float) and int(setting.value) in self.numbers and 50 in self._shares
        if is_half or setting.value in self.numbers:
            return VALUE * (1.3 if is_half else 1)
        is_earlier = any(step.value == setting.value for step in self._earlier_steps)
        return 0 if self.numbers else VALUE * max(0.8 * (setting.value in self._shares), 0.4 * is_earlier)

    def ending(self, ending: str, steps: Sequence[Step]) -> float:
        """The last of the steps is the one that ends."""
        is_timed = any(step.delay or step.clock or step.slot == DURATION for step in steps)
        lacks_time = self.has_time and not is_timed
        if ending == NEXT:
            return VERB * ("and" in self.cues) + VERB * self._names_more(steps) - VERB
        if ending == BY:
            return VALUE if self.numbers or (steps[-1].domain == TIMERS.domain and self.has_time) else -VALUE / 2
        if ending == IF:
            return VERB if "condition" in self.cues else -VERB
        if ending == IN:
            return TIME if lacks_time and self._times else -VERB
        if ending in (AT, LATER):
            is_said = lacks_time and "later" in self.cues and (ending == AT) == bool(self.numbers)
            return TIME if is_said else -VERB
        return 0 if ending == END else -1

    @property
    def _times(self) -> list[Quantity]:
        return [each for each in self.quantities if each.unit in SECONDS_OF and (each.number or each.unit != "seconds")]

    def _has_kind(self, domains: Iterable[str]) -> bool:
        return any(KIND_OF_DOMAIN.get(domain, domain) in self._kinds for domain in domains)

    def _of(self, entity: Entity, likeness: dict[str, float]) -> float:
        description = self._situation.table.description(entity)
        return max(0.9 * min(1, 2 * likeness.get(description, 0)), *(likeness.get(name, 0) for name in entity.names))

    def _names_more(self, steps: Sequence[Step]) -> bool:
        """Whether a name or a kind of device was said that no step accounts for."""
        entities = [entity for step in steps for entity in step.entities]
        used = trigrams(fold(" ".join(label for each in entities for label in (*each.names, *each.areas))))
        return any(
            likeness >= WELL_NAMED and len(trigrams(fold(name)) - used) > 2 for name, likeness in self._likeness.items()
        )

    def _without_names(self, text: str) -> str:
        """So that "Bedroom 2" gives no number, and "Door Lock" no verb."""
        text = text.lower()
        found = (each.lower() for each in self._names.labels if " " in each and each.lower() in text)
        for label in sorted(found, key=len, reverse=True):
            text = text.replace(label, " ")
        return text


class _NameIndex:
    """Compares names with a sentence by their trigrams, which needs no knowledge of endings or compounds."""

    def __init__(self, table: IntentTable) -> None:
        self.areas = {area for entity in table.entities for area in entity.areas}
        self.labels = self.areas | {name for entity in table.entities for name in entity.names}
        parts = {each: trigrams(fold(each)) for each in self.labels | set(map(table.description, table.runnable))}
        counts = Counter(trigram for found in parts.values() for trigram in found)
        self._shares: dict[str, list[tuple[str, float]]] = defaultdict(list)
        for label, found in parts.items():
            total = sum(counts[each] ** -0.5 for each in found)
            for trigram in found:
                self._shares[trigram].append((label, counts[trigram] ** -0.5 / total))

    def likeness(self, folded: str) -> dict[str, float]:
        """From 0 to 1: the share of each name or area that the text has, rare letters counting more."""
        totals: dict[str, float] = defaultdict(float)
        for trigram in sorted(trigrams(folded)):
            for label, share in self._shares.get(trigram, ()):
                totals[label] += share
        scaled = {
            label: round((total - LEAST_LIKENESS / 2) / (1 - LEAST_LIKENESS / 2), 3) for label, total in totals.items()
        }
        return {label: each for label, each in scaled.items() if totals[label] >= LEAST_LIKENESS}


_name_index = functools.lru_cache(maxsize=4)(_NameIndex)
