"""Finds the likeliest line for a request, part by part, and how sure the model is of it."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from edge.api.work import Complete, Logprobs, Preamble, Score, Working
from edge.home.house import Entity
from edge.home.intents import CLOCK, DURATION, EVERYONE, FREE_SLOTS, TIMERS
from edge.home.interpreter import grammar
from edge.home.interpreter.grammar import (
    AT,
    BY,
    CHAT,
    END,
    IF,
    IN,
    LATER,
    LEAVE,
    NAMED,
    NEXT,
    NO_VALUE,
    UNDO,
    UNKNOWN,
    Setting,
    Target,
)
from edge.home.interpreter.hints import HERE, KIND, NAME, TRUSTED, VALUE, VERB, Hints
from edge.home.interpreter.sentence import WELL_NAMED
from edge.home.language import fold
from edge.home.situation import Situation
from edge.home.steps import CHECK, Step, meant_among

MAX_STEPS, MAX_TARGETS, FREE_TEXT_TOKENS = 12, 4, 96
LEAST_SHARE = 0.01  # a less likely branch is not followed
SURE = 0.6  # the share of the likelihood at which a step is done without a question
WORTH_ASKING = 0.15
OUTSIDE = 0.02  # the share of the probability outside the grammar that counts as an unknown device
TRAILING_DELAY = re.compile(rf"(.+){IN} (\d+ \w+(?: \d+ \w+)?)")

Option = TypeVar("Option")


@dataclass(frozen=True)
class Proposal:
    """With neither steps nor a reply, the request is for the model to answer in words."""

    steps: tuple[Step, ...] = ()
    reply: str = ""
    is_sure: bool = True
    is_conditional: bool = False
    is_undo: bool = False


class Reading(NamedTuple):
    text: str  # as the model writes it
    verb: str
    entities: tuple[Entity, ...] = ()
    more: tuple[tuple[str, str], ...] = ()
    is_ambiguous: bool = False  # it means one of its entities
    logprob: float = 0
    bonus: float = 0

    @property
    def is_act(self) -> bool:
        return self.verb not in (CHAT, UNKNOWN, LEAVE, CHECK)


class _Asks(Exception):
    """The request cannot be done as it stands, and this is the reply."""


class Search:
    def __init__(self, situation: Situation, preamble: Preamble) -> None:
        self._situation, self._preamble = situation, preamble
        self._table, self._phrases, self._hints = situation.table, situation.language.phrases, Hints(situation)
        self._text = ""  # the line so far
        self._logprob = 0.0  # of its targets and verbs
        self._is_sure = True
        self._choices: list[tuple[Reading, Sequence[tuple[Reading, float]]]] = []

    def run(self) -> Working[Proposal]:
        steps: list[Step] = []
        ending = NEXT
        try:
            while ending == NEXT and len(steps) < MAX_STEPS:
                ranked = yield from self._readings(steps)
                if not steps and (quiet := self._without_acting(ranked)):
                    return quiet
                reading = self._chosen(ranked, is_first=not steps)
                if not reading:
                    break
                self._text, self._logprob = self._text + reading.text, self._logprob + reading.logprob
                new, ending = yield from self._completed(reading, steps)
                if set(new) <= set(steps):
                    break
                steps += new
        except _Asks as asks:
            return Proposal(reply=str(asks))
        return self._checked(steps, ending)

    def _readings(self, done: Sequence[Step]) -> Working[list[tuple[Reading, float]]]:
        """Each target and verb with its share of the likelihood, the largest first. Those with one effect add up."""
        hints, targets = self._hints, grammar.targets_of(self._table)
        options = {_continuation(each): each for each in targets.values()}
        priors = {text: hints.target(each, done) for text, each in options.items()}
        quiet = {f" {word}{END}": word for word in (() if done else (CHAT, UNDO))}
        priors |= {text: bonus for text, word in quiet.items() if (bonus := hints.quiet(word)) > -math.inf}
        scores = yield from self._score("", priors)
        readings = [
            Reading(text, quiet[text], logprob=scores[text], bonus=priors[text]) for text in scores if text in quiet
        ]
        weight = _hint_weight(self._logprob + max(scores.values(), default=0))
        likely = sorted(scores.keys() - quiet.keys(), key=lambda text: (-scores[text] - weight * priors[text], text))
        for text in likely[:MAX_TARGETS]:
            found = yield from self._verbs(options[text], text, scores[text])
            readings += (
                each._replace(logprob=each.logprob + scores[text], bonus=each.bonus + priors[text]) for each in found
            )
        outside = OUTSIDE * max(1e-9, 1 - sum(map(math.exp, scores.values())))
        readings.append(Reading("", UNKNOWN, logprob=math.log(outside), bonus=hints.quiet(UNKNOWN)))
        return _ranked(readings, self._logprob)

    def _verbs(self, target: Target, text: str, logprob: float) -> Working[list[Reading]]:
        entities, situation = target.entities, self._situation
        more: tuple[tuple[str, str], ...] = (("area", target.area),) if target.area and EVERYONE in entities else ()
        if target.scope != "named":
            entities = tuple(
                each for each in entities if each.domain != "cover" or not situation.ways_in.includes(each)
            )
        if target.scope == "except":
            entities, text = yield from self._excepting(entities, text, logprob)
        elif target.scope == "floor":
            floor, _ = yield from self._complete(text, ":\n")
            more, text = (("floor", floor[:-1].strip()),), text + floor
            entities = entities if fold(floor) and fold(floor) in fold(situation.said) else ()
        here = tuple(meant_among(entities, situation.speaker)) if target.scope == "any" else entities
        if target.entities and not entities:
            return []
        by_verb: dict[str, tuple[str, tuple[Entity, ...]]] = {} if entities else {f" {CHECK}": (CHECK, ())}
        domains = dict.fromkeys(each.domain for each in entities)
        offered = [(domain, *pair) for domain in domains for pair in grammar.verbs_of(domain, self._table).items()]
        for domain, written, verb in sorted(
            offered, key=lambda each: grammar.SPELLINGS.get(each[2], each[2]) != each[1]
        ):
            is_for_all = verb in (CHECK, LEAVE) or (target.scope != "named" and verb in ("turn on", "turn off"))
            chosen = entities if verb == CHECK else here or entities
            if is_for_all or len(domains) == 1 or target.scope == "named":
                by_verb.setdefault(
                    f" {written}", (verb, tuple(each for each in chosen if is_for_all or each.domain == domain))
                )
        priors = {each: self._hints.verb(verb, chosen) for each, (verb, chosen) in by_verb.items()}
        scores = yield from self._score(text, priors)
        return [
            Reading(
                text + each,
                *by_verb[each],
                more,
                not here or (target.scope == "named" and len(by_verb[each][1]) > 1),
                logprob,
                priors[each],
            )
            for each, logprob in scores.items()
        ]

    def _excepting(
        self, entities: tuple[Entity, ...], text: str, logprob: float
    ) -> Working[tuple[tuple[Entity, ...], str]]:
        house = self._table.house
        for _ in range(MAX_STEPS):
            labels = {house.label(each): each for each in entities}
            bonuses = {label: self._hints.entity(each) for label, each in labels.items()}
            second = sorted([0, 0, *bonuses.values()])[-2]
            more = 2 * VERB if second > NAME * WELL_NAMED + KIND else -VERB  # another was named too
            priors = {f" {label}{end}": bonus + more * (end == ",") for label, bonus in bonuses.items() for end in ",:"}
            if not (best := (yield from self._best(text, priors, logprob))):
                break
            entities, text = tuple(each for each in entities if each != labels[best[1:-1]]), text + best
            if best[-1] == ":":
                return entities, text
        return (), text

    def _without_acting(self, ranked: Sequence[tuple[Reading, float]]) -> Proposal | None:
        shares: dict[str, float] = defaultdict(float)
        for reading, share in ranked:
            shares["act" if reading.is_act else reading.verb] += share
        verb = max(shares, key=shares.__getitem__)
        if verb in (CHAT, UNKNOWN) and shares["act"] >= WORTH_ASKING and not self._hints.said.is_in_doubt:
            verb = "act"
        if verb == CHECK:
            checks = [(reading, share) for reading, share in ranked if reading.verb == CHECK]
            likely = [reading for reading, share in checks if share > checks[0][1] / 4]
            entities = dict.fromkeys(entity for reading in likely for entity in reading.entities)
            if not {CLOCK, TIMERS} & entities.keys():
                entities |= dict.fromkeys(self._hints.asked_about())
            step = Step(CHECK, tuple(entities) if likely[0].entities else ())
            return Proposal((step,), is_sure=sum(math.exp(each.logprob) for each, _ in checks) > TRUSTED)
        if verb == "act":
            best, share = next(each for each in ranked if each[0].is_act)
            return (
                Proposal(is_undo=True, is_sure=share >= SURE or "undo" in self._hints.said.cues)
                if best.verb == UNDO
                else None
            )
        return Proposal(reply={UNKNOWN: self._phrases.not_found, LEAVE: self._phrases.unchanged}.get(verb, ""))

    def _chosen(self, ranked: Sequence[tuple[Reading, float]], is_first: bool) -> Reading | None:
        """Raises _Asks where the doubt is between devices. None if a further step turns out to be nothing."""
        if not is_first and not ranked[0][0].is_act:
            self._is_sure &= ranked[0][0].verb != UNKNOWN
            return ranked[0][0] if ranked[0][0].verb == CHECK else None
        (best, share), *rivals = (each for each in ranked if each[0].is_act and each[0].verb != UNDO)
        name = self._situation.wording.name
        if best.is_ambiguous:
            first, second, *others = best.entities
            raise _Asks(
                self._phrases.which
                if others
                else self._phrases.either.format(first=name([first]), second=name([second]))
            )
        if share < SURE and rivals and is_first and "and" not in self._hints.said.cues:
            rival, other = rivals[0]
            if rival.verb == best.verb and other > share / 2 and set(rival.entities).isdisjoint(best.entities):
                raise _Asks(self._phrases.either.format(first=name(best.entities), second=name(rival.entities)))
        self._is_sure &= self._hints.bears_out(best.verb, best.entities, math.exp(best.logprob))
        self._choices.append((best, ranked))
        return best

    def _completed(self, reading: Reading, done: Sequence[Step]) -> Working[tuple[list[Step], str]]:
        """Its steps, with their values and their time, and what ends them."""
        step = Step(reading.verb, reading.entities, more=reading.more)
        actions, is_change = self._table.actions(step.domain, step.verb), step.verb in ("increase", "decrease")
        slot = actions[0].slot if actions else None
        if step.domain == TIMERS.domain and not actions and step.verb != CHECK:
            raise _Asks(self._phrases.cannot)
        if slot in FREE_SLOTS:
            return (yield from self._with_free_text(replace(step, slot=slot)))
        if slot == DURATION:
            self._text += BY * is_change
            seconds, ending = yield from self._duration((END, NEXT, NAMED), self._phrases.how_long)
            return (yield from self._named(replace(step, slot=slot, value=seconds), ending))
        if slot == "area":
            areas = {f" {each.area}": each.area for each in self._table.house.entities if each.area}
            priors = {
                text: self._hints.target(Target("", reading.entities, "area", area)) for text, area in areas.items()
            }
            step = replace(step, slot=slot, value=(yield from self._pick(areas, priors, self._phrases.which)))
        elif step.verb == "set":
            step = yield from self._with_setting(step, grammar.settings_of(actions, self._hints.said.numbers))
        elif is_change:
            step = replace(step, slot=slot)
        endings = [END, NEXT, IN, AT, LATER, IF, *[BY] * is_change, *[NAMED] * (step.domain == TIMERS.domain)]
        ending = yield from self._ending(endings, [*done, step])
        if ending == BY and (level := actions[0] if actions else self._table.level(step.domain)):
            try:
                amount = yield from self._with_setting(step, grammar.settings_of([level], self._hints.said.numbers))
                step = replace(step, value=amount.value)
            except _Asks:  # none was said, so it is the usual one
                self._text = self._text.removesuffix(BY)
            ending = yield from self._ending(endings[:6], [*done, step])
        if ending == LATER:
            raise _Asks(self._phrases.when)
        if ending == IN:
            delay, ending = yield from self._duration((END, NEXT), self._phrases.when)
            step = replace(step, delay=delay)
        elif ending == AT:
            clock, ending = yield from self._clock()
            step = replace(step, clock=clock)
        elif ending == NAMED:
            return (yield from self._named(step, ending))
        domains = dict.fromkeys(each.domain for each in step.entities) if step.verb != CHECK else [None]
        return [
            replace(step, entities=tuple(e for e in step.entities if d in (None, e.domain))) for d in domains
        ], ending

    def _ending(self, endings: Sequence[str], steps: Sequence[Step]) -> Working[str]:
        ending = (yield from self._best("", {each: self._hints.ending(each, steps) for each in endings})) or END
        self._text += ending
        return ending

    def _with_setting(self, step: Step, settings: dict[str, Setting]) -> Working[Step]:
        question = self._phrases.which_value.format(name=self._situation.wording.name(step.entities))
        options = {f" {text}": each for text, each in (settings | {NO_VALUE: Setting(None, NO_VALUE)}).items()}
        setting = yield from self._pick(
            options, {text: self._hints.setting(each, step.entities) for text, each in options.items()}, question
        )
        if setting.value == NO_VALUE:
            raise _Asks(question)
        return replace(step, slot=setting.slot, value=setting.value)

    def _duration(self, endings: Sequence[str], question: str) -> Working[tuple[int, str]]:
        said = self._hints.said.durations()
        options = {f" {text}{end}": (each, end) for text, each in grammar.durations(said).items() for end in endings}
        bonus = {end: self._hints.ending(end, [Step("", delay=1)]) if end != NEXT else -2 for end in endings}
        priors = {text: VALUE * (seconds in said) + bonus[end] for text, (seconds, end) in options.items()}
        return (yield from self._pick(options, priors, question))

    def _clock(self) -> Working[tuple[str, str]]:
        numbers = [int(each) for each in self._hints.said.clock_numbers]
        hours, minutes = {(each + half) % 24 for each in numbers for half in (0, 12)}, {0, 15, 30, 45, *numbers}
        times = {
            f"{hour:02}:{minute:02}": hour in hours for hour in range(24) for minute in sorted(minutes) if minute < 60
        }
        options = {f" {time}{end}": (time, end) for time in times for end in (END, NEXT)}
        return (
            yield from self._pick(
                options, {text: VALUE * times[time] for text, (time, _) in options.items()}, self._phrases.when
            )
        )

    def _named(self, step: Step, ending: str) -> Working[tuple[list[Step], str]]:
        """A timer's name that the user did not say is left out."""
        if ending == NAMED:
            text, _ = yield from self._complete("", END + NEXT)
            self._text, ending = self._text + text, text[-1:] or END
            step = replace(step, more=(("name", text[:-1].strip()),)) if self._was_said(text) else step
        return [step], ending

    def _with_free_text(self, step: Step) -> Working[tuple[list[Step], str]]:
        written, logprob = yield from self._complete("", END + NEXT)
        if logprob < math.log(TRUSTED) and (spans := self._hints.said.free_texts(as_items=step.slot == "item")):
            strange = self._hints.said.strange
            options = [*(f" {span}{END}" for span in spans), *[written] * bool(written)]
            priors = {
                each: VALUE * (all(word in fold(each) for word in strange) + all(map(self._was_said, each.split(","))))
                + HERE * each.count(",")
                for each in options
            }
            written = (yield from self._best("", priors)) or written
        self._text, text = self._text + written, written[:-1].strip()
        if (
            (found := TRAILING_DELAY.fullmatch(text))
            and step.verb == "play"
            and found[2] in (usual := grammar.durations(self._hints.said.durations()))
        ):
            text, step = found[1], replace(step, delay=usual[found[2]])
        values = [value for each in (text.split(",") if step.slot == "item" else [text]) if (value := each.strip(' "'))]
        if not values or values == [NO_VALUE]:
            raise _Asks(self._phrases.which_item)
        self._is_sure &= all(map(self._was_said, values)) or logprob > math.log(TRUSTED) * len(values)
        return [replace(step, value=value) for value in values], written[-1]

    def _checked(self, steps: list[Step], ending: str) -> Proposal:
        """A time is never dropped, and a number not without a question."""
        said, has_text = self._hints.said, any(step.slot in ("item", "message") for step in steps)
        if said.has_time and not has_text and not any(step.is_timed for step in steps):
            return Proposal(reply=self._phrases.when)
        is_whole = ending != NEXT and (self._logprob > math.log(TRUSTED) or not self._hints.names_more(steps))
        is_sure = self._is_sure and is_whole and said.accounts_for(steps)
        chosen = {entity for step in steps for entity in step.entities}
        for best, ranked in self._choices:  # the device of another step is no rival
            others = chosen - set(best.entities)
            shares = {each: share for each, share in ranked if each is best or others.isdisjoint(each.entities)}
            is_sure &= shares[best] >= SURE * sum(shares.values())
        return Proposal(tuple(steps), is_sure=is_sure, is_conditional=ending == IF)

    def _was_said(self, text: str) -> bool:
        turns = self._situation.turns[-3:]
        return bool(fold(text)) and any(fold(text) in fold(f"{turn.said} {turn.reply}") for turn in turns)

    def _pick(self, options: Mapping[str, Option], priors: Mapping[str, float], question: str) -> Working[Option]:
        """A value. One that the user did not say, and that the model is unsure of, leads to the question."""
        scores = yield from self._score("", priors)
        best = _best_of(scores, priors, self._logprob)
        if best is None or (priors[best] <= 0 and scores[best] < math.log(TRUSTED)):
            raise _Asks(question)
        self._text += best
        return options[best]

    def _best(self, text: str, priors: Mapping[str, float], before: float = 0) -> Working[str | None]:
        return _best_of((yield from self._score(text, priors)), priors, self._logprob + before)

    def _score(self, text: str, priors: Mapping[str, float]) -> Working[Logprobs]:
        scores: Logprobs = (yield Score(self._preamble, self._text + text, priors, LEAST_SHARE)) if priors else {}
        return scores

    def _complete(self, text: str, stops: str) -> Working[tuple[str, float]]:
        found: Logprobs = yield Complete(self._preamble, self._text + text, FREE_TEXT_TOKENS, stops)
        return next(iter(found.items()), ("", -math.inf))


def _continuation(target: Target) -> str:
    return f" {target.label}" + ":" * (target.scope not in ("except", "floor"))


def _hint_weight(best_logprob: float) -> float:
    """Hints fade as the model grows sure, so that they hold no strong model back."""
    return max(0.0, 1 - math.exp(8 * best_logprob))


def _best_of(scores: Logprobs, priors: Mapping[str, float], before: float) -> str | None:
    weight = _hint_weight(before + max(scores.values(), default=0))
    return max(scores, key=lambda text: scores[text] + weight * priors[text], default=None)


def _ranked(readings: Sequence[Reading], before: float) -> list[tuple[Reading, float]]:
    weight = _hint_weight(before + max(each.logprob for each in readings))
    ordered = sorted(readings, key=lambda each: -each.logprob - weight * each.bonus)
    peak = ordered[0].logprob + weight * ordered[0].bonus
    firsts: dict[object, Reading] = {}
    totals: dict[object, float] = defaultdict(float)
    for reading in ordered:
        effect = reading.verb, reading.entities, reading.more
        firsts.setdefault(effect, reading)
        totals[effect] += math.exp(reading.logprob + weight * reading.bonus - peak)
    whole = sum(totals.values())
    return sorted(((firsts[effect], total / whole) for effect, total in totals.items()), key=lambda each: -each[1])
