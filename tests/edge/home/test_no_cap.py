"""A scripted model that always means the right call gets it through, so the layer holds no strong model back."""

import json
import re

from pydantic import TypeAdapter

from benchmarks.home.command_sets import write_sets
from edge.api.conversation import Conversation
from edge.api.messages import Tool
from edge.api.request import Request
from edge.evaluation.backends import BackendReply
from edge.evaluation.commands import RANGE, CommandSet, read_commands
from edge.evaluation.playing import evaluate
from edge.evaluation.simulation import entity_id
from edge.home.intents import DURATION, TIMERS, actions_of, intent_table
from edge.home.interpreter.grammar import written, written_duration
from edge.home.reach import number_in
from edge.home.steps import Step
from edge.home.strategy import HomeStrategy
from edge.settings import load_settings
from tests.support.home import Model, drive
from tests.support.outside import shared


def value_of(wanted, said):
    """One that is accepted."""
    if limits := RANGE.fullmatch(wanted):
        return int((float(limits[1]) + float(limits[2])) / 2)
    if not wanted.startswith("~"):
        return number_in(wanted)
    words = said.split()  # a pattern may be anchored
    spans = (" ".join(words[at : at + size]).strip(".,?!") for size in (1, 2, 3, 4) for at in range(len(words)))
    return next(found[0] for text in (said, *spans) if (found := re.search(wanted[1:], text, re.IGNORECASE)))


def line_for(effect, table, said):
    intent, entity, values = effect[0], effect[1], json.loads(effect[2])
    if intent == "schedule_command":
        steps = (
            Step(verb, (each,))
            for each in table.entities
            for verb in ("turn on", "turn off", "close", "lock")
            if table.actions(each.domain, verb)
        )
        step = next(
            each for each in steps if re.search(values["command"][1:], f"{each.verb} {each.entities[0].name}", re.I)
        )
        return f"{written(step, table)} in {written_duration(int(values['seconds']))}"
    if not actions_of(intent):
        return f"{next(each.name for each in table.runnable if each.tool.endswith(intent))}: run"
    if "Timer" in intent:
        seconds = int(values["seconds"]) if values else None
        return written(Step(actions_of(intent)[0].verb, (TIMERS,), DURATION if values else None, seconds), table)
    target = next(each for each in table.entities if entity_id(each) == entity)
    slot, wanted = next(iter(values.items()), (None, ""))
    if slot == "volume_step":
        return f"{target.name}: {'decrease' if 'down' in wanted or wanted.startswith('-') else 'increase'}"
    verb = actions_of(intent, target.domain)[0].verb
    return written(Step(verb, (target,), slot, value_of(wanted, said) if slot else None), table)


class RightModel:
    def __init__(self, dialogue, prompt):
        self._tools = TypeAdapter(tuple[Tool, ...]).validate_python(prompt.tools)
        self._strategy = HomeStrategy(load_settings(environment={}, language=dialogue.language))
        turn, table = dialogue.turns[-1], intent_table(prompt.house, self._tools)
        said = " ".join(f"{each.text} {each.given.reply if each.given else ''}" for each in dialogue.turns)
        effects = min(turn.accepted, key=len)  # some also accept calls on a device's sensors
        self.line = "; ".join(line_for(effect, table, said) for effect in effects) or "chat"

    def ask(self, messages, tools):
        request = Request(messages=messages, tools=self._tools)
        reply = drive(self._strategy.answer(request, Conversation().continued(request)), Model(self.line))
        return BackendReply(reply.calls, reply.text)


def sets(folder):
    write_sets(shared("tools").parent, folder)
    yield from map(read_commands, (shared("home-commands"), shared("home-languages"), *sorted(folder.iterdir())))


def test_at_least_98_in_100_get_through(tmp_path):
    misses, count = [], 0
    for commands in sets(tmp_path):
        for dialogue in commands.commands:
            dialogue.turns[-1].say = ""
            code = (dialogue.set or "").partition("-")[0]
            dialogue.language = dialogue.language or (code if len(code) == 2 else "en")
            model = RightModel(dialogue, commands.houses[dialogue.house].with_additions(dialogue))
            for result in evaluate(model, CommandSet(commands.houses, [dialogue])):
                count += 1
                misses += [f"{result.command} -> {model.line} -> {result.calls or result.text}"] * (
                    result.verdict != "right"
                )
    assert count > 600 and len(misses) <= 0.02 * count, "\n".join(misses)
