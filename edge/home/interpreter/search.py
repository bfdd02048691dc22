"""Finds the likeliest line for a request, step by step, and decides whether it is sure enough to act on."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from edge.api.work import Preamble, Working
from edge.home.intents import CLOCK, TIMERS
from edge.home.interpreter.candidates import Candidate, CandidateFinder
from edge.home.interpreter.grammar import CHAT, IF, NEXT, UNDO, UNKNOWN
from edge.home.interpreter.hints import GUESSED_VERB, SURE_AGAINST_WORDS, TRUSTED, WILD_GUESS, Hints
from edge.home.interpreter.line import Asks, Line
from edge.home.interpreter.values import Finisher
from edge.home.situation import Situation
from edge.home.steps import CHECK, Step, needs_arguments

MAX_STEPS = 12
SURE = 0.6  # the share of the likelihood at which a step is done without a question
WORTH_ASKING = 0.15  # and at which it is offered, though words are likelier
ACT = "act"


@dataclass(frozen=True)
class Proposal:
    """With neither steps nor a reply, the request is for the model to answer in words."""

    steps: tuple[Step, ...] = ()
    reply: str = ""
    is_sure: bool = True
    is_conditional: bool = False
    is_undo: bool = False
    is_remark: bool = False  # about the one device of its step; its state tells what the user may want


class Search:
    def __init__(self, situation: Situation, preamble: Preamble) -> None:
        self._situation, self._phrases = situation, situation.language.phrases
        self._hints, self._line = Hints(situation), Line(preamble)
        self._finder = CandidateFinder(situation, self._hints, self._line)
        self._finisher = Finisher(situation, self._hints, self._line)
        self._is_sure = True
        self._choices: list[tuple[Candidate, Sequence[Candidate]]] = []  # each with its rivals

    def run(self) -> Working[Proposal]:
        steps: list[Step] = []
        ending = NEXT
        try:
            while ending == NEXT and len(steps) < MAX_STEPS:
                candidates = yield from self._finder.candidates(steps)
                if not steps and (quiet := self._without_acting(candidates)):
                    return quiet
                if not (best := self._chosen(candidates, is_first=not steps)):
                    break
                self._line.text, self._line.logprob = self._line.text + best.text, self._line.logprob + best.logprob
                step = Step(best.verb, best.entities, more=best.more)
                new, ending, is_sure = yield from self._finisher.finish(step, steps)
                self._is_sure &= is_sure
                if set(new) <= set(steps):
                    break
                steps += new
        except Asks as asks:
            return Proposal(reply=str(asks))
        return self._checked(steps, ending)

    def _without_acting(self, candidates: Sequence[Candidate]) -> Proposal | None:
        said, shares = self._hints.said, defaultdict[str, float](float)
        for each in candidates:
            shares[ACT if each.is_act else each.verb] += each.share
        verb = max(shares, key=shares.__getitem__)
        if verb == CHECK:
            return self._question_about([each for each in candidates if each.verb == CHECK])
        best = next((each for each in candidates if each.is_act), None)
        is_named = best and verb == UNKNOWN and self._hints.devices.singles_out(best.entities)
        is_worth_asking = verb in (CHAT, UNKNOWN) and (shares[ACT] >= WORTH_ASKING or is_named) and not said.is_in_doubt
        if best and (verb == ACT or is_worth_asking):
            if best.verb == UNDO:
                return Proposal(is_undo=True, is_sure=best.share >= SURE or "undo" in said.cues)
            if (
                best.logprob > math.log(WILD_GUESS)
                or self._hints.devices.points_at(best.entities)
                or "all" in said.cues
            ):
                return None
            verb = max((CHAT, UNKNOWN), key=shares.__getitem__)
        if verb == CHAT:
            return Proposal(is_sure=any(each.verb == CHAT and each.logprob > math.log(TRUSTED) for each in candidates))
        return Proposal(reply=self._phrases.not_found if verb == UNKNOWN else self._phrases.unchanged)

    def _question_about(self, checks: Sequence[Candidate]) -> Proposal:
        """Reading too much does no harm, so the likely targets are all read."""
        likely = [each for each in checks if each.share > checks[0].share / 4]
        entities = dict.fromkeys(entity for each in likely for entity in each.entities)
        if not {CLOCK, TIMERS} & entities.keys():
            entities |= dict.fromkeys(self._hints.devices.asked_about())
        step = Step(CHECK, tuple(entities) if checks[0].entities else ())
        probability = sum(math.exp(each.logprob) for each in checks)
        if probability < SURE_AGAINST_WORDS and not self._hints.said.asks and len(checks[0].entities) == 1:
            return Proposal((Step(CHECK, checks[0].entities),), is_sure=probability > TRUSTED, is_remark=True)
        return Proposal((step,), is_sure=probability > TRUSTED)

    def _chosen(self, candidates: Sequence[Candidate], is_first: bool) -> Candidate | None:
        """Raises Asks where there is doubt. None if a further step turns out to be nothing."""
        if not is_first and not candidates[0].is_act:
            self._is_sure &= candidates[0].verb != UNKNOWN
            return candidates[0] if candidates[0].verb == CHECK else None
        best, *rivals = (each for each in candidates if each.is_act and each.verb != UNDO)
        is_only_step = is_first and "and" not in self._hints.said.cues
        if question := self._doubt(best, rivals[0] if rivals and is_only_step else None):
            raise Asks(question)
        self._is_sure &= self._hints.bears_out(best.verb, best.entities, best.of_target, best.of_verb)
        self._choices.append((best, [each for each in candidates if each is not best]))
        return best

    def _doubt(self, best: Candidate, rival: Candidate | None) -> str | None:
        """The question, if it is open which device is meant, or which way."""
        either, name = self._phrases.either.format, self._situation.wording.name
        if best.is_ambiguous:
            first, second, *others = best.entities
            return self._phrases.which if others else either(first=name([first]), second=name([second]))
        if best.logprob < math.log(WILD_GUESS) and (others := self._hints.neighbours(best.verb, best.entities)):
            return either(first=name(best.entities), second=name(others[:1]))
        is_change = best.verb in ("increase", "decrease")
        if is_change and best.of_verb < TRUSTED and not self._hints.verb(best.verb, best.entities):
            return self._phrases.which_value.format(name=name(best.entities))
        is_close = rival and rival.verb == best.verb and best.share < min(SURE, 2 * rival.share)
        if rival and is_close and {*rival.entities}.isdisjoint(best.entities):
            return either(first=name(best.entities), second=name(rival.entities))
        return None

    def _checked(self, steps: list[Step], ending: str) -> Proposal:
        """A time is never dropped, and a number not without a question."""
        said, table = self._hints.said, self._situation.table
        has_arguments = any(needs_arguments(step, table) for step in steps)
        may_hold_time = has_arguments or any(step.is_timed or step.slot in ("item", "message") for step in steps)
        if said.has_time and not may_hold_time:
            return Proposal(reply=self._phrases.when)
        is_whole = ending != NEXT and (
            self._line.logprob > math.log(TRUSTED) or not self._hints.devices.names_more(steps)
        )
        is_sure = self._is_sure and is_whole and (has_arguments or said.accounts_for(steps))
        chosen = {entity for step in steps for entity in step.entities}
        for best, rivals in self._choices:  # the device of another step is no rival
            rivalry = sum(each.share for each in rivals if (chosen - {*best.entities}).isdisjoint(each.entities))
            is_sure &= best.share >= SURE * (best.share + rivalry)
        is_plain = len(steps) == 1 == len(chosen) and steps[0].verb in (GUESSED_VERB, "open") and not steps[0].is_timed
        is_remark = is_plain and not (is_sure or said.is_command or said.is_in_doubt or self._situation.answer)
        return Proposal(tuple(steps), is_sure=is_sure, is_conditional=ending == IF, is_remark=is_remark)
