"""The second half of a step: its value, its time, and whether another step follows."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from edge.api.work import Working
from edge.home.intents import DURATION, FREE_SLOTS, TIMERS, Action
from edge.home.interpreter import grammar
from edge.home.interpreter.grammar import AT, BY, END, FOR, IF, IN, LATER, NAMED, NEXT, NO_VALUE, NamedTarget, SlotValue
from edge.home.interpreter.hints import TRUSTED, VALUE, Hints
from edge.home.interpreter.line import Asks, Line
from edge.home.interpreter.undo import OPPOSITES
from edge.home.language import fold
from edge.home.situation import Situation
from edge.home.steps import CHECK, Step, needs_arguments

TRAILING_DELAY = re.compile(rf"(.+){IN} (\d+ \w+(?: \d+ \w+)?)")
ENDINGS = (END, NEXT, IN, FOR, AT, LATER, IF)
AFTER_A_DURATION = {END: 0, NEXT: -2, NAMED: -1}  # the bonus of each
RECENT_TURNS = 3


class Finished(NamedTuple):
    steps: list[Step]
    ending: str
    is_sure: bool = True


class Finisher:
    """Each method raises Asks for what is missing."""

    def __init__(self, situation: Situation, hints: Hints, line: Line) -> None:
        self._situation, self._table, self._phrases = situation, situation.table, situation.language.phrases
        self._hints, self._said, self._line = hints, hints.said, line

    def finish(self, step: Step, done: Sequence[Step]) -> Working[Finished]:
        if step.verb == CHECK or needs_arguments(step, self._table):
            return Finished([step], (yield from self._ending((END, NEXT), [*done, step])))
        actions, is_change = self._table.actions(step.domain, step.verb), step.verb in ("increase", "decrease")
        if step.domain == TIMERS.domain and not actions:
            raise Asks(self._phrases.cannot)
        step = replace(step, slot=actions[0].slot if actions else None)
        if step.slot in FREE_SLOTS:
            return (yield from self._with_free_text(step))
        if step.slot == DURATION:
            self._line.text += BY * is_change
            seconds, ending = yield from self._duration((END, NEXT, NAMED), self._phrases.how_long)
            return (yield from self._with_name(replace(step, value=seconds), ending))
        if step.slot == "area":
            step = yield from self._with_area(step)
        elif step.verb == "set":
            setting = yield from self._setting(step, actions)
            step = replace(step, slot=setting.slot, value=setting.value)
        more = [BY] * is_change + [NAMED] * (step.domain == TIMERS.domain)
        ending = yield from self._ending((*ENDINGS, *more), [*done, step])
        if ending == BY:
            step = yield from self._with_amount(step, actions)
            ending = yield from self._ending(ENDINGS, [*done, step])
        return (yield from self._with_name(step, ending) if ending == NAMED else self._with_time(step, ending))

    def _ending(self, endings: Sequence[str], steps: Sequence[Step]) -> Working[str]:
        ending, _ = yield from self._line.best({each: self._hints.ending(each, steps) for each in endings})
        self._line.text += ending
        return ending or END

    def _setting(self, step: Step, actions: Sequence[Action]) -> Working[SlotValue]:
        question = self._phrases.which_value.format(name=self._situation.wording.name(step.entities))
        settings = grammar.settings_of(actions, self._said.numbers) | {NO_VALUE: SlotValue(None, NO_VALUE)}
        options = {f" {text}": each for text, each in settings.items() if self._keeps_the_number(each)}
        bonuses = {text: self._hints.setting(each, step.entities) for text, each in options.items()}
        if (setting := (yield from self._line.choose(options, bonuses, question))).value == NO_VALUE:
            raise Asks(question)
        return setting

    def _keeps_the_number(self, setting: SlotValue) -> bool:
        """A level that was said is not swapped for another. After "more" or "less" the model may do the sum."""
        said = self._said
        is_bound = (
            said.numbers and isinstance(setting.value, int | float) and not said.cues.keys() & {"more", "less", "and"}
        )
        return not is_bound or int(float(setting.value or 0)) in map(int, said.numbers)

    def _with_amount(self, step: Step, actions: Sequence[Action]) -> Working[Step]:
        levels = actions or [*filter(None, [self._table.level(step.domain)])]
        try:
            return replace(step, value=(yield from self._setting(step, levels)).value)
        except Asks:  # none was said, so it is the usual one
            self._line.text = self._line.text.rpartition(BY)[0]
            return step

    def _with_area(self, step: Step) -> Working[Step]:
        areas = {f" {each.area}": each.area for each in self._table.house.entities if each.area}
        bonuses = {
            text: self._hints.devices.target(NamedTarget("", step.entities, "area", area))
            for text, area in areas.items()
        }
        return replace(step, value=(yield from self._line.choose(areas, bonuses, self._phrases.which)))

    def _with_time(self, step: Step, ending: str) -> Working[Finished]:
        if ending == LATER:
            raise Asks(self._phrases.when)
        if ending == FOR:
            return (yield from self._for_a_while(step))
        if ending == IN:
            delay, ending = yield from self._duration((END, NEXT), self._phrases.when)
            step = replace(step, delay=delay)
        elif ending == AT:
            clock, ending = yield from self._clock()
            step = replace(step, clock=clock)
        domains = dict.fromkeys(each.domain for each in step.entities)
        groups = (tuple(each for each in step.entities if each.domain == domain) for domain in domains)
        return Finished([replace(step, entities=group) for group in groups], ending)

    def _for_a_while(self, step: Step) -> Working[Finished]:
        delay, ending = yield from self._duration((END, NEXT), self._phrases.how_long)
        verb = OPPOSITES.get(step.verb, "turn off")
        if not self._table.actions(step.domain, verb) or step.verb in ("increase", "decrease"):
            raise Asks(self._phrases.cannot)
        return Finished([step, Step(verb, step.entities, more=step.more, delay=delay)], ending)

    def _duration(self, endings: Sequence[str], question: str) -> Working[tuple[int, str]]:
        said = self._said.durations()
        options = {f" {text}{end}": (each, end) for text, each in grammar.durations(said).items() for end in endings}
        bonuses = {text: VALUE * (seconds in said) + AFTER_A_DURATION[end] for text, (seconds, end) in options.items()}
        return (yield from self._line.choose(options, bonuses, question))

    def _clock(self) -> Working[tuple[str, str]]:
        numbers = [int(each) for each in self._said.clock_numbers]
        hours = {(each + half) % 24 for each in numbers[:1] for half in (0, 12)}
        minutes = sorted(each for each in {0, 15, 30, 45, *numbers} if each < 60)
        times = {f"{hour:02}:{minute:02}": hour in hours for hour in range(24) for minute in minutes}
        options = {f" {time}{end}": (time, end) for time in times for end in (END, NEXT)}
        bonuses = {text: VALUE * times[time] for text, (time, _) in options.items()}
        return (yield from self._line.choose(options, bonuses, self._phrases.when))

    def _with_name(self, timer: Step, ending: str) -> Working[Finished]:
        """One that the user did not say is left out."""
        if ending != NAMED:
            return Finished([timer], ending)
        text, _ = yield from self._line.complete(END + NEXT)
        self._line.text += text
        more = (("name", text[:-1].strip()),) if self._was_said(text) else ()
        return Finished([replace(timer, more=more)], text[-1:] or END)

    def _with_free_text(self, step: Step) -> Working[Finished]:
        written, logprob = yield from self._line.complete(END + NEXT)
        if logprob < math.log(TRUSTED) and (spans := self._said.free_texts(as_items=step.slot == "item")):
            options = [*(f" {span}{END}" for span in spans), *[written] * bool(written)]
            written = (yield from self._line.best({each: self._free_bonus(each) for each in options}))[0] or written
        self._line.text += written
        text, delays = written[:-1].strip(), grammar.durations(self._said.durations())
        if step.verb == "play" and (found := TRAILING_DELAY.fullmatch(text)) and found[2] in delays:
            text, step = found[1], replace(step, delay=delays[found[2]])
        values = [value for each in (text.split(",") if step.slot == "item" else [text]) if (value := each.strip(' "'))]
        if not values or values == [NO_VALUE]:
            raise Asks(self._phrases.which_item)
        is_sure = all(map(self._was_said, values)) or logprob > math.log(TRUSTED) * len(values)
        return Finished([replace(step, value=value) for value in values], written[-1], is_sure)

    def _free_bonus(self, text: str) -> float:
        """For losing none of the user's own words, for adding none, and for each further item."""
        has_all = all(word in fold(text) for word in self._said.strange)
        return VALUE * (has_all + all(map(self._was_said, text.split(",")))) + text.count(",")

    def _was_said(self, text: str) -> bool:
        turns = self._situation.turns[-RECENT_TURNS:]
        return bool(fold(text)) and any(fold(text) in fold(f"{turn.said} {turn.reply}") for turn in turns)
