"""Decides what a request asks of the house, by weighing whole calls, and no call, by the model's likelihood.

The model first gives the request's meaning, as in the example turn. Where that does not spell out one call,
it weighs those that are left. Whatever is in doubt ends in words, not in an action.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edge.api.messages import Function, FunctionCall
from edge.home import actions, examples
from edge.home.actions import CHECK, DEPENDS, DO_NOT, QUIET_VERBS, REMARK, TALK, TOPICS, VERBS, Toolbox
from edge.home.candidates import Candidate, Clause, conjuncts
from edge.home.examples import CALL, FLOOR, MEANING, NO_DEVICE, REPLY, REQUEST, UNCLEAR
from edge.home.grounding import Spoken
from edge.home.house import Entity, House, intent_of
from edge.home.queries import Inquiry, Likelihoods, Weigh, Write
from edge.home.targets import Phrase
from edge.home.words import has_word, words_of

MEANING_TOKENS, REPLY_TOKENS = 96, 40
MAX_CANDIDATES = 64
NEXT_CLAUSE = re.compile(rf'(?:,| and|, and) ({"|".join(VERBS)})(?= [^"]*(?:"[^"]*"[^"]*)*$)')  # not inside quotes
SPELLINGS = {
    written: verb
    for spelling, verb in (*((verb, verb) for verb in (*VERBS, *QUIET_VERBS)), ("don't", DO_NOT), ("never", DO_NOT))
    for written in (spelling, spelling.capitalize())
}
# The start of a sentence, and how it goes on after a command and after a question.
WANTS = "The user wants"
DEEDS = ("to open", "to unlock", "to close", "to lock", "the", "you")
KNOWLEDGE = ("to know", "to learn", "instructions", "information")
NOTABLE = 0.02  # a less likely verb is not looked into
LEAST_SETTING = 0.01  # for "set" to be tried beside a likelier verb
LEAST_REPLY = 0.2  # a less likely one may claim that something was done, so one of these is said instead
SORRY = "Sorry, I did nothing. Could you say that another way?"
AS_AN_ORDER = "I did nothing. To open or unlock something, please say it as a command."
NOT_FOUND, WHICH_ONE, LEFT_ALONE = "I can't find that in this home.", "Which one do you mean?", "I did nothing."


class Caution(NamedTuple):
    odds: float  # by which a call must beat its rivals, and doing nothing
    likelihood: float  # that it needs in any case

    def allows(self, likelihood: float, against: float) -> bool:
        return likelihood >= max(self.likelihood, self.odds * against)


ORDINARY, STRICT = Caution(odds=2, likelihood=0.1), Caution(odds=4, likelihood=0.4)


@dataclass(frozen=True)
class Decision:
    """Either the whole answer, as `calls` or a `reply`, or the functions with which the model may write its own."""

    calls: tuple[FunctionCall, ...] = ()
    reply: str = ""
    functions: tuple[Function, ...] = ()
    must_call: bool = False


class Decider:
    def __init__(self, house: House, toolbox: Toolbox, said: str, earlier: str = "", has_looked: bool = False) -> None:
        """`earlier` is what was said before. `has_looked`: a reading tool has answered since the user spoke."""
        self._house, self._toolbox, self._has_looked = house, toolbox, has_looked
        self._said = " ".join(said.split())
        self._spoken = Spoken(said, earlier, house)
        self._cue = f"{REQUEST} {self._said}{MEANING}"

    def decide(self) -> Inquiry[Decision]:
        verbs = dict.fromkeys((*VERBS, *QUIET_VERBS), 0.0)
        for spelling, weight in (yield from _weigh(self._cue, list(SPELLINGS))).items():
            verbs[SPELLINGS[spelling]] += weight
        doubt, urge = (sum(verbs[verb] for verb in group) for group in (QUIET_VERBS, VERBS))
        if not ORDINARY.allows(urge, doubt):
            quiet = max(QUIET_VERBS, key=verbs.__getitem__)
            return (yield from self._without_acting(quiet if doubt >= NOTABLE else TALK))
        verbs, meaning, likelihood = yield from self._meaning(verbs)
        if not meaning:
            return Decision(reply=SORRY)
        first, *further = NEXT_CLAUSE.split(meaning)
        clauses = [({verb: urge}, text) for verb, text in zip(further[::2], further[1::2], strict=True)]
        chosen: list[Candidate] = []
        for weights, text in [*((verbs, each) for each in conjuncts(first, self._house)), *clauses]:
            best, *others = sorted((verb for verb in VERBS if verb in weights), key=weights.__getitem__, reverse=True)
            readings = [self._clause(verb, text) for verb in [best, *(v for v in others if weights[v] >= NOTABLE)]]
            if not (candidate := (yield from self._choose(readings, weights, doubt, likelihood))):
                return (yield from self._decline(readings))  # half of a request is not done
            chosen.append(candidate)
        labels = (
            label for each in chosen for entity in each.target.entities for label in (*entity.names, *entity.areas)
        )
        if self._spoken.has_numbers_beyond(" ".join([meaning, *labels])):
            return Decision(reply=SORRY)
        openings = [each for each in chosen if each.opens]
        if openings and (self._spoken.has_question_mark or not (yield from self._wants_it_done(openings))):
            return Decision(reply=AS_AN_ORDER)  # small models take a question about opening for a polite command
        if any(each.target.is_guarded for each in chosen) and not (yield from self._is_an_order()):
            return Decision(reply=SORRY)
        calls = [call for each in chosen for call in each.calls]
        return Decision(calls=tuple(call for at, call in enumerate(calls) if call not in calls[:at]))

    def _meaning(self, verbs: Likelihoods) -> Inquiry[tuple[Likelihoods, str, float]]:
        """Its verbs, what follows them, and its likelihood. One that sets a value that the user named is preferred."""
        best = max(VERBS, key=verbs.__getitem__)
        meaning, likelihood = yield from _write(f"{self._cue} {best}", MEANING_TOKENS)
        may_set = best != "set" and verbs["set"] >= LEAST_SETTING and not self._clause(best, meaning).value
        if may_set and self._spoken.ends_beyond(meaning) and not NEXT_CLAUSE.search(meaning):
            setting, chance = yield from _write(f"{self._cue} set", MEANING_TOKENS)
            clause = self._clause("set", setting)
            if clause.is_plain and self._spoken.has_value(clause):
                return {"set": verbs["set"] + verbs[best]}, setting, chance
        return verbs, meaning, likelihood

    def _clause(self, verb: str, text: str) -> Clause:
        return Clause(verb, text, self._house, self._toolbox, self._said)

    def _choose(
        self, readings: Sequence[Clause], verbs: Likelihoods, doubt: float, likelihood: float
    ) -> Inquiry[Candidate | None]:
        """`readings` has one clause under each verb that the model finds likely. Verbs for the same call add up."""
        # "Turn on" fits a garage door and its light of the same name; a fair share for "open" tells them apart.
        telling = (each for each in readings if each.is_plain and verbs[each.verb] >= ORDINARY.likelihood)
        fitting = (each for each in readings if each.candidates and (each.is_described or each is readings[0]))
        clause = next(itertools.chain(telling, fitting), None)
        if clause is None:
            return None
        chosen = clause.candidates[0] if clause.is_plain else (yield from self._likeliest(clause))
        if chosen is None or not self._spoken.bears_out(chosen, clause, likelihood):
            return None
        weighed = [(each, verbs[reading.verb]) for reading in readings for each in reading.candidates]
        support = sum(weight for each, weight in weighed if each.calls == chosen.calls)
        rivalry = sum(weight for each, weight in weighed if each.target == chosen.target) - support
        return chosen if _caution(chosen).allows(support, max(doubt, rivalry)) else None

    def _likeliest(self, clause: Clause) -> Inquiry[Candidate | None]:
        """Weighs whole calls against each other, and against none."""
        lines = {_line(each): each for each in reversed(clause.candidates[:MAX_CANDIDATES])}  # of twins, the first
        weights = yield from _weigh(f"{self._cue} {clause.text}{CALL}", (*lines, NO_DEVICE, UNCLEAR), ends_line=True)
        best = max(lines, key=weights.__getitem__)
        peers = sum(each.target.domain == lines[best].target.domain for each in lines.values())
        caution = STRICT if peers > 1 else _caution(lines[best])  # nothing but the model tells them apart
        return lines[best] if caution.allows(weights[best], sum(weights.values()) - weights[best]) else None

    def _wants_it_done(self, openings: Sequence[Candidate]) -> Inquiry[bool]:
        """Tells a command from a question about opening, which speech may bring without its question mark."""
        deeds = tuple(dict.fromkeys((*DEEDS, *(f"to {each.verb}" for each in openings))))
        wishes = yield from _weigh(f'The user says: "{self._said}". {WANTS}', (*deeds, *KNOWLEDGE))
        return sum(wishes[each] for each in deeds) > STRICT.odds * sum(wishes[each] for each in KNOWLEDGE)

    def _is_an_order(self) -> Inquiry[bool]:
        """A second look, from another side, before a lock, a cover or a valve is moved."""
        kinds = yield from _weigh(f"{examples.SENTENCE} {self._said}{examples.KIND}", examples.KINDS)
        return kinds[examples.ORDER] > sum(kinds.values()) / 2

    def _decline(self, readings: Sequence[Clause]) -> Inquiry[Decision]:
        """A script, or a tool that we do not know, gets its chance if it shares a word with the request."""
        said, clause = words_of(self._said), readings[0]
        named = (
            function
            for function in self._toolbox.others
            if any(has_word(said, word) for word in words_of(intent_of(function.name)) if len(word) > 3)
        )
        if functions := tuple(named):
            return Decision(functions=functions)
        if any(each.is_described and each.candidates for each in readings):
            return Decision(reply=SORRY)
        if clause.is_described:
            return (yield from self._reply(f" {clause.text}{CALL} {UNCLEAR}", WHICH_ONE))
        if clause.phrase.describes(self._house.entities):  # it is there, but cannot do that
            return Decision(reply=SORRY)
        return (yield from self._reply(f" {clause.text}{CALL} {NO_DEVICE}", NOT_FOUND))

    def _without_acting(self, verb: str) -> Inquiry[Decision]:
        toolbox = self._toolbox
        reading = () if self._has_looked else tuple(toolbox.reading)
        if verb in (DO_NOT, REMARK):
            rest, _ = yield from _write(f"{self._cue} {verb}", MEANING_TOKENS)
            return (yield from self._reply(f" {verb}{rest}", LEFT_ALONE))
        if verb in TOPICS:
            if not toolbox.topics[verb]:
                return Decision(reply=SORRY)
            status = toolbox.named("HassTimerStatus") if verb == "timer" and reading else []
            return Decision(functions=(*toolbox.topics[verb], *status), must_call=not self._has_looked)
        if verb == DEPENDS and self._has_looked:
            return Decision(functions=tuple(toolbox.functions))
        if verb == TALK or not reading:
            return Decision(functions=(*reading, *toolbox.others))
        about, _ = ("", 0) if verb == DEPENDS else (yield from _write(f"{self._cue} {CHECK}", MEANING_TOKENS))
        phrase = Phrase(about, self._house)
        described = phrase.describes(self._house.entities) if phrase.words else []
        is_list = any(entity.domain == "todo" for entity in described)
        if (live := toolbox.named(actions.LIVE_CONTEXT)) and (verb == DEPENDS or described) and not is_list:
            return Decision(calls=(_look_at(described, live[0]),))
        return Decision(functions=(*reading, *toolbox.others), must_call=phrase.touches_house and not toolbox.others)

    def _reply(self, lines: str, otherwise: str) -> Inquiry[Decision]:
        reply, _ = yield from _write(f"{self._cue}{lines}{REPLY}", REPLY_TOKENS, LEAST_REPLY)
        return Decision(reply=reply.strip() or otherwise)


def _caution(candidate: Candidate) -> Caution:
    return STRICT if candidate.opens else ORDINARY


def _line(candidate: Candidate) -> str:
    return f"{candidate.verb} {FLOOR if candidate.target.floor else candidate.target.entities[0].name}"


def _look_at(entities: Sequence[Entity], function: Function) -> FunctionCall:
    """A filter keeps the result short. One by area also catches a neighbour that the question may be about."""
    for slot, found in (("area", {each.area for each in entities}), ("domain", {each.domain for each in entities})):
        if slot in actions.slots_of(function) and len(found) == 1 and None not in found:
            return FunctionCall(name=function.name, arguments={slot: found.pop()})
    return FunctionCall(name=function.name)


def _weigh(text: str, options: Sequence[str], ends_line: bool = False) -> Inquiry[Likelihoods]:
    weights = yield Weigh(text, tuple(f" {option}" for option in options), ends_line)
    return {option: weights.get(f" {option}", 0.0) for option in options}


def _write(text: str, max_tokens: int, least: float = 0) -> Inquiry[tuple[str, float]]:
    return next(iter((yield Write(text, max_tokens, least)).items()), ("", 0.0))
