"""How far the user's words bear out each part of a candidate, as a bonus on its log-probability.

Hints rule nothing out, and count for less the surer the model is. They steady a small model in a language that it
barely knows.
"""

import math
from collections.abc import Sequence

from edge.home.house import Entity
from edge.home.intents import DURATION, FREE_SLOTS, TIMERS
from edge.home.interpreter.grammar import AT, BY, CHAT, END, FOR, IF, IN, LATER, LEAVE, NEXT, NO_VALUE, UNDO, SlotValue
from edge.home.interpreter.mentions import EARLIER, KIND, NAME, Mentions
from edge.home.interpreter.sentence import ACTING_CUES, WELL_NAMED
from edge.home.situation import Situation
from edge.home.steps import CHECK, RUN, Step

# The most that each kind of hint adds, give or take a factor. They were set on the development sets.
VERB, VALUE, TIME = 5.5, 7.0, 8.0
# The probabilities at which a model is believed: without a hint for a part, without one for the verb, and against cues.
TRUSTED, SURE_WITHOUT_VERB, SURE_AGAINST_WORDS = 0.6, 0.85, 0.9
WILD_GUESS, UNTHOUGHT_OF = 0.1, 0.001  # below which a device needs a word that points at it, and its very name
ANY_VERB = 0.45  # how well any verb fits a script, which may do anything
GUESSED_VERB = "turn on"  # what a small model writes for any verb that it does not know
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


class Hints:
    def __init__(self, situation: Situation) -> None:
        self._table, self.devices = situation.table, Mentions(situation)
        self.said, self._earlier, self._earlier_steps = (
            self.devices.said,
            self.devices.earlier,
            self.devices.earlier_steps,
        )

    def quiet(self, word: str) -> float:
        cues = self.said.cues
        if word == UNDO:
            return (
                (NAME + VERB + KIND) * cues.get("undo", 0) * (not self.said.numbers)
                if self._earlier_steps
                else -math.inf
            )
        if word == CHAT:
            is_command = (self.devices.is_named or self.said.kinds) and (cues.keys() & ACTING_CUES or self.said.numbers)
            cues = {} if self.devices.has_a_command else cues
            return VERB * max(cues.get("question", 0), cues.get("remark", 0)) + NAME / 3 * (not is_command)
        return VERB * bool(cues.keys() & ACTING_CUES - {"add", "play"})

    def verb(self, verb: str, entities: Sequence[Entity]) -> float:
        said, domain = self.devices.words_about(entities), entities[0].domain if entities else ""
        cues = said.cues
        if not cues.keys() & ACTING_CUES and not said.numbers and not said.is_in_doubt:
            cues = {cue: EARLIER * each for cue, each in self._earlier.cues.items() if cue in ACTING_CUES} | cues
            if self.devices.is_named and any(
                step.verb == verb and step.slot != DURATION for step in self._earlier_steps
            ):
                return VERB * EARLIER
        strength = max(cues.get(cue, 0) * weight for cue, weight in CUES_OF_VERB.get(verb, {verb: 1}).items())
        strength /= 2 if cues.get("question") == 1 and verb in ("add", "play") else 1  # "what do we need?"
        if verb == RUN and said.is_command:
            strength = max(strength, ANY_VERB)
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

    def setting(self, setting: SlotValue, entities: Sequence[Entity]) -> float:
        said = self.devices.words_about(entities)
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
        if ending == NEXT and self.devices.has_a_command_left(steps):
            return 2 * VERB
        if ending == NEXT:
            return VERB * (("and" in said.cues) + 1.2 * self.devices.names_more(steps) - 1)
        if ending == BY:
            return VALUE if self.devices.words_about(steps[-1].entities).numbers else -VALUE / 2
        if ending == IF:
            return VERB if "condition" in said.cues else -TIME
        if ending in (IN, FOR):
            is_lasting = "lasting" in said.cues  # "for an hour, and then off" is a delay too
            fits = is_lasting if ending == FOR else not is_lasting or "and" in said.cues
            return TIME if lacks_time and said.times and fits else -TIME
        if ending in (AT, LATER):
            return TIME if lacks_time and "later" in said.cues and (ending == AT) == bool(said.clock_numbers) else -TIME
        return 0 if ending == END else -1

    def bears_out(self, verb: str, entities: Sequence[Entity], of_target: float, of_verb: float) -> bool:
        """Whether the words ask for this, given the model's probability of each part. A sure model needs less."""
        said, entity, probability = self.said, entities[0], of_target * of_verb
        may_be_excepted = "except" in said.cues and len(entities) == 1 and self.devices.singles_out(entities)
        if may_be_excepted or self.devices.words_about(entities).is_in_doubt:
            return probability > SURE_AGAINST_WORDS
        is_named = self.devices.likeness(entity) >= WELL_NAMED and entity.domain in ("scene", "script")
        has_text = any(action.slot in FREE_SLOTS for action in self._table.actions(entity.domain, verb))
        if not (is_named or self.verb(verb, entities) >= VERB / (3 if has_text else 2)):
            knows_the_verb = self.devices.singles_out(entities) and said.strange and verb != GUESSED_VERB
            return (of_verb if knows_the_verb else probability) > SURE_WITHOUT_VERB
        if self.devices.takes_in(entities) or (has_text and self.devices.points_at(entities)):
            return True
        if len(entities) > 1 and "all" in said.cues:
            return of_target > TRUSTED
        if self.devices.is_elsewhere(entities) or said.names_an_absent_thing:
            return probability > SURE_AGAINST_WORDS
        has_verb = bool(said.cues.keys() & ACTING_CUES)  # else a strange word may be the verb, and not part of a name
        may_be_absent = has_verb and (said.qualifies_a_device or (bool(said.strange) and of_target < UNTHOUGHT_OF))
        return of_target > TRUSTED or (
            self.devices.points_at(entities) and not may_be_absent and not self.devices.has_an_equal(entities)
        )

    def neighbours(self, verb: str, entities: Sequence[Entity]) -> list[Entity]:
        """Where only a room was said, and no verb: its other kinds of device, which fit as well."""
        said, entity = self.said, entities[0]
        if self.devices.has_kind([entity.domain]) or said.has(entity.name) or self.verb(verb, entities) >= VERB / 2:
            return []
        placed = (each for area in said.areas.intersection(entity.areas) for each in self._table.house.in_area(area))
        others = [each for each in placed if each.domain != entity.domain and self._table.actions(each.domain)]
        return sorted(others, key=lambda each: -self.devices.bonus(each))
