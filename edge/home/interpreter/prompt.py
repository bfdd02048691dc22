"""The prompt on which the model reads a request: the house in short, examples made from it, and the talk so far.

It is apart from the prompt on which the model speaks, so that no example can leak into a reply.
"""

import functools
import itertools
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import resources

from pydantic import BaseModel, TypeAdapter

from edge.api.conversation import Conversation
from edge.api.messages import Message
from edge.api.work import Preamble
from edge.home.dialogue import Outcome, Turn
from edge.home.guard.openings import described
from edge.home.house import Entity, without_entities
from edge.home.intents import CLOCK, DATE_TIME, EVERYONE, TIMER_STATUS, TIMERS, IntentTable
from edge.home.interpreter.grammar import CHAT, NEXT, UNDO, UNKNOWN, targets_of, verbs_of, written
from edge.home.language import FALLBACK, Language, fold, load_language
from edge.home.reach import given
from edge.home.situation import MAX_SAID, Situation
from edge.home.steps import CHECK, Step

USER, ASSISTANT, ACTION = "User", "Assistant", "Action"
INSTRUCTION = "Devices:\n{devices}\n\nGive the action for each request."
GO_ON = Message(role="user", content="Go on.")
FREE_TEXT = re.compile(r"\[(.*?)\]")
LONGEST_NAME, LONGEST_DESCRIPTION, LONGEST_REPLY = 60, 200, 300


class Example(BaseModel):
    of: str = ""
    lines: list[str]


@functools.cache
def meanings() -> dict[str, Example]:
    text = (resources.files("edge.home.interpreter") / "examples.toml").read_text("utf-8")
    return TypeAdapter(dict[str, Example]).validate_python(tomllib.loads(text))


def preamble(situation: Situation, turns: Sequence[Turn], thought: str = "") -> Preamble:
    """The last of the turns is the one to read. No result is shown, so none can plant a command."""
    table, language = situation.table, situation.language
    lines = [line for turn in turns[:-1] for line in _lines(turn, situation)]
    lines.append(f"{USER}: {_one_line(turns[-1].said or '', MAX_SAID)}")
    if failed := _actions([each for each in turns[-1].outcomes if each.is_error and not each.is_reading], situation):
        lines += [f"{ACTION}: {failed}", f"{ASSISTANT}: {language.phrases.failed}"]
    lines += [f"Thought: {_one_line(thought, 2 * MAX_SAID, from_end=True)}"] * bool(thought)
    system = Message(role="system", content=without_entities(situation.system))  # the owner's instructions
    examples = Message(role="assistant", content=examples_text(table, language))
    return Preamble(Conversation((system, GO_ON)), (_instruction(table), examples), "\n".join([*lines, f"{ACTION}:"]))


def steps_in(outcomes: Sequence[Outcome], situation: Situation) -> list[Step]:
    """What those calls did or read."""
    steps: list[Step] = []
    for outcome in outcomes:
        if not outcome.is_reading:
            steps += (step for step in described(outcome.call, situation) if step.entities)
            continue
        arguments = given(outcome.call)
        read = situation.house.named(str(arguments.get("name", arguments.get("todo_list", ""))))
        read = {DATE_TIME: [CLOCK], TIMER_STATUS: [TIMERS]}.get(outcome.intent, read)
        steps += (Step(CHECK, (entity,)) for entity in read[:1])
    return [step for step in steps if step.verb != CHECK] or steps


@functools.lru_cache(maxsize=8)
def examples_text(table: IntentTable, language: Language) -> str:
    """The same for every request of one house, wherever the speaker stands."""
    sentences = language.words.examples or load_language(FALLBACK).words.examples
    turns: Counter[str] = Counter()
    names = fold(" ".join(label for entity in table.entities for label in (*entity.names, *entity.areas))).split()
    blocks = []
    for key, example in meanings().items():
        block = _example(example, sentences[key], table, turns)
        is_present = example.lines[-1].endswith(UNKNOWN) and _rarest_word(sentences, key) in names
        blocks += [block] * bool(block and not is_present)
    return "\n\n".join(blocks)


def _rarest_word(sentences: dict[str, list[str]], key: str) -> str:
    """Of an example about a device that the house lacks, it names the device."""
    counts = Counter(fold(" ".join(itertools.chain(*sentences.values()))).split())
    return min(fold(sentences[key][0]).split(), key=lambda word: (counts[word], -len(word)))


def _example(example: Example, sentences: list[str], table: IntentTable, turns: Counter[str]) -> str:
    """Empty if the house has nothing for it. Its entities take turns."""
    needs_area = any("{area}" in sentence for sentence in sentences)
    fitting = [
        entity
        for entity in table.entities
        if entity.domain in example.of.split() and len(entity.name) <= LONGEST_NAME and (entity.area or not needs_area)
    ]
    if "{group}" in example.lines[-1]:
        fitting = [each for each in fitting if f"{each.area} lights" in targets_of(table)] or fitting
    if example.of and len(fitting) < 1 + any("{other}" in sentence for sentence in sentences):
        return ""
    turns[example.of] += 1
    start = turns.total() if len(fitting) > 2 else turns[example.of]
    one, other = (fitting[(start + at * (len(fitting) // 2)) % len(fitting)] if fitting else EVERYONE for at in (0, 1))
    texts = ", ".join(FREE_TEXT.findall(sentences[-1]))
    labels = {"name": table.house.label(one), "other": table.house.label(other), "area": one.area, "text": texts}
    labels["group"] = group if (group := f"{one.area} lights") in targets_of(table) else labels["name"]
    spoken = {"name": one.name.lower(), "other": other.name.lower(), "area": (one.area or "").lower()}
    said, lines = (FREE_TEXT.sub(r"\1", each).format(**spoken) for each in sentences), []
    for line in example.lines:
        if line in (USER, ASSISTANT):
            sentence = _one_line(next(said), MAX_SAID)
            lines.append(f"{line}: {sentence[:1].upper() if sentences[0][:1] in '{' else sentence[:1]}{sentence[1:]}")
        elif all(
            _is_possible(each.strip(), {"{name}": one, "{group}": one, "{other}": other}, table)
            for each in line.split(NEXT)
        ):
            lines.append(f"{ACTION}: {line.format(**labels)}")
        else:
            return ""
    return "\n".join(lines)


def _is_possible(action: str, chosen: dict[str, Entity], table: IntentTable) -> bool:
    if action in (CHAT, UNDO) or action.endswith(UNKNOWN):
        return True
    label, _, rest = action.partition(": ")
    target = targets_of(table).get(label.removesuffix(" {name}"))
    entity = chosen.get(label) or (target.entities[0] if target else None)
    return entity is not None and any(f"{rest} ".startswith(f"{verb} ") for verb in verbs_of(entity.domain, table))


@functools.lru_cache(maxsize=8)
def _instruction(table: IntentTable) -> Message:
    """Its list of the house is a third as long as Home Assistant's, and has the scripts too."""
    return Message(role="user", content=INSTRUCTION.format(devices="\n".join(_listed(table))))


def _listed(table: IntentTable) -> Iterator[str]:
    for entity in table.entities:
        about = ", ".join([entity.domain.lower(), *entity.areas])
        description = _one_line(table.description(entity), LONGEST_DESCRIPTION)
        line = " or ".join([table.house.label(entity), *entity.names[1:]]) + f" ({about})"
        yield " ".join(f"{line} {description}".split())


def _lines(turn: Turn, situation: Situation) -> Iterator[str]:
    if turn.said is not None:
        yield f"{USER}: {_one_line(turn.said, MAX_SAID)}"
    if actions := _actions(turn.outcomes, situation):
        yield f"{ACTION}: {actions}"
    has_acted = any(not each.is_reading and not each.is_error for each in turn.outcomes)
    if turn.reply and (not has_acted or turn.reply[-1] == situation.language.phrases.question[-1]):
        yield f"{ASSISTANT}: {_one_line(turn.reply, LONGEST_REPLY, from_end=True)}"


def _actions(outcomes: Sequence[Outcome], situation: Situation) -> str:
    steps = steps_in(outcomes, situation)
    alike = itertools.groupby(steps, lambda step: (step.verb, step.domain, step.slot, step.value, step.delay))
    lines: list[str] = []
    groups = {each.entities for each in targets_of(situation.table).values()} if len(steps) > 2 else set()
    for _, run in alike:
        first, *rest = run
        entities = tuple(entity for step in (first, *rest) for entity in step.entities)
        merged = [Step(first.verb, entities, first.slot, first.value, delay=first.delay)]
        lines += (written(step, situation.table) for step in (merged if entities in groups else [first, *rest]))
    return f"{NEXT} ".join(lines[:12])


def _one_line(text: str, longest: int, from_end: bool = False) -> str:
    line = " ".join(text.split())
    return line[-longest:] if from_end else line[:longest]
