"""Puts steps into words, as commands and as questions, and reads our own words back."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from edge.home.house import Entity
from edge.home.intents import ALL_TIMERS, DURATION, EVERYONE, TIMERS, WORDS_OF_SLOT, IntentTable
from edge.home.language import QUESTION_MARKS, Language
from edge.home.reach import number_in
from edge.home.steps import AS_WRITTEN, QUOTED, RUN, SECONDS_OF, Step, Value, action_of, split_duration

MAX_CHARACTERS = 20_000  # of a text that is read back
MOST_NAMED = 3  # a larger group is only counted


class Wording:
    def __init__(self, language: Language, table: IntentTable) -> None:
        self.language = language
        self._words, self._table = language.words, table
        self._mark = language.phrases.question[-1]
        self._marks = re.compile(f"[{QUESTION_MARKS}{self._mark}]")

    def name(self, entities: Sequence[Entity]) -> str:
        if len(entities) > MOST_NAMED:
            return self._words.phrases.several.format(count=len(entities))
        return ", ".join(map(self._label, entities))

    def command(self, step: Step) -> str:
        """It has no question mark, so that no name or value can pass for a question of its own."""
        commands = self._words.commands
        if step.delay:
            command = self.command(replace(step, delay=0))
            return self._words.phrases.delayed.format(delay=self.duration(step.delay), command=command)
        if step.verb == QUOTED:
            return f'"{self._marks.sub("", str(step.value))}"'
        if step.verb == AS_WRITTEN:
            arguments = self._marks.sub(lambda mark: f"\\u{ord(mark[0]):04x}", str(step.value))
            return commands[RUN].format(name=f"{self._marks.sub('', str(step.slot))} {arguments}")
        name = dict(step.more).get("floor") or self.name(step.entities)
        return self._template(step).format(name=name + self._kind(step), value=self._marks.sub("", self._value(step)))

    def question(self, steps: Sequence[Step]) -> str:
        return " ".join(self._words.phrases.question.format(command=self.command(step)) for step in steps)

    def duration(self, seconds: int) -> str:
        units = self._words.units
        return " ".join(units[unit][count != 1].format(count=count) for unit, count in split_duration(seconds).items())

    def read_command(self, text: str) -> Step | None:
        """The one step that has exactly these words."""
        found = {step for step in self._readings(text) if self.command(step) == text}
        return found.pop() if len(found) == 1 else None

    def read_question(self, text: str) -> list[Step]:
        """The steps whose question is exactly this text, or none."""
        if not text.endswith(self._mark) or len(text) > MAX_CHARACTERS:
            return []
        head, _, tail = self._words.phrases.question.partition("{command}")
        sentences = (each.strip(" ") + self._mark if each.strip(" ") else "" for each in text.split(self._mark)[:-1])
        ending = tail.strip(" ")
        commands = (each.removeprefix(head).removesuffix(ending).strip(" ") for each in sentences)
        steps = list(filter(None, map(self.read_command, commands)))
        return steps if self.question(steps) == text else []

    def _readings(self, text: str) -> Iterator[Step]:
        yield from self._readings_now(text)
        unit = "|".join(
            re.escape(form).replace(r"\{count\}", r"\d{1,6}") for forms in self._words.units.values() for form in forms
        )
        form = re.escape(self._words.phrases.delayed).replace(r"\{command\}", "(?P<command>.+?)")
        found = re.fullmatch(form.replace(r"\{delay\}", f"(?P<delay>(?:{unit})(?: (?:{unit})){{0,2}})"), text)
        if found and (delay := self._read_duration(found["delay"])):
            yield from (replace(step, delay=delay) for step in self._readings_now(found["command"]))
            yield Step(QUOTED, value=found["command"][1:-1], delay=delay)

    def _readings_now(self, text: str) -> Iterator[Step]:
        """More than there are: the caller keeps those that give the text again."""
        for entity in (*self._table.entities, TIMERS, EVERYONE):
            if (label := self._label(entity)) not in text and entity is not EVERYONE:
                continue
            yield from [Step(RUN, (entity,))] * bool(entity.tool)
            yield from self._changes(entity, label, text)
            for action in () if entity.tool else self._table.actions(entity.domain):
                yield from [Step(action.verb, (entity,), action.slot)] * (action.slot in (None, "volume_step"))
                step = Step(action.verb, (entity,), action.slot, value=0)
                head, _, tail = self._template(step).format(name=label + self._kind(step), value="\0").partition("\0")
                value: Value | None = text.removeprefix(head).removesuffix(tail)
                if action.slot == DURATION:
                    value = self._read_duration(str(value))
                elif action.unit:
                    value = number_in(str(value).removesuffix(action.unit.symbol))
                    value = None if isinstance(value, str) else value
                elif action.verb == "set" and value not in WORDS_OF_SLOT.get(action.slot or "", ()):
                    value = None
                yield from [replace(step, value=value)] * bool(action.slot and value is not None)
        head, _, tail = self._words.commands[RUN].partition("{name}")
        tool, _, arguments = text.removeprefix(head).removesuffix(tail).partition(" ")
        if tool in self._table.functions and arguments.startswith("{"):
            try:
                yield Step(AS_WRITTEN, (), tool, json.dumps(json.loads(arguments), ensure_ascii=False, sort_keys=True))
            except (ValueError, RecursionError):
                return

    def _changes(self, entity: Entity, label: str, text: str) -> Iterator[Step]:
        """Of a level that no tool changes by an amount, so that the daemon does the sum."""
        if self._table.level(entity.domain) and not self._table.actions(entity.domain, "increase"):
            amounts = map(number_in, re.findall(r"\d{1,3}(?:\.\d)?", text.replace(label, " "))[:1])
            for verb, amount in itertools.product(("increase", "decrease"), (None, *amounts)):
                yield Step(verb, (entity,), value=amount)

    def _read_duration(self, text: str) -> int | None:
        counts = [int(count) for count in re.findall(r"\d{1,6}", text)]
        choices = itertools.combinations(SECONDS_OF.values(), len(counts))
        totals = (sum(count * size for count, size in zip(counts, sizes, strict=True)) for sizes in choices)
        return next((total for total in totals if total and self.duration(total) == text), None)

    def _label(self, entity: Entity) -> str:
        label = self._words.phrases.timer if entity in (TIMERS, ALL_TIMERS) else self._table.house.label(entity)
        return self._marks.sub("", label).strip()

    def _kind(self, step: Step) -> str:
        """A garage's door and its light often share a name, and both can be set to a percentage."""
        namesakes = self._table.house.named(step.entities[0].name) if step.verb == "set" else []
        is_shared = any(each.domain != step.domain and self._table.level(each.domain) for each in namesakes)
        return f" ({step.domain})" if is_shared else ""

    def _template(self, step: Step) -> str:
        has_amount = step.verb in ("increase", "decrease") and step.value is not None
        return self._words.commands[step.verb.replace(" ", "_") + "_by" * has_amount]

    def _value(self, step: Step) -> str:
        if step.slot == DURATION:
            return self.duration(int(step.value or 0))
        action = action_of(step, self._table) or self._table.level(step.domain)
        return f"{step.value}{action.unit.symbol if action and action.unit else ''}"
