"""Drives the house's strategy with a scripted model, and plays Home Assistant to it."""

import json
import math
from typing import NamedTuple

from edge.api.answer import Answer, Timing, Usage
from edge.api.conversation import Conversation
from edge.api.errors import ContextExceeded
from edge.api.messages import FunctionCall, Message, ToolCall
from edge.api.request import Request
from edge.api.work import Complete, Generate
from edge.evaluation.commands import EntityState
from edge.evaluation.simulation import SimulatedHouse
from edge.home.house import read_house
from edge.home.strategy import HomeStrategy
from edge.settings import load_settings
from tests.support.house import TOOLS, system_text

STRAY = math.log(1e-4)


class Model:
    """It means these lines, with these probabilities. Left to write, it gives `words` and `calls`."""

    def __init__(self, lines=(), words="Words.", calls=(), has_room=True):
        self.lines = {lines: 0.95} if isinstance(lines, str) else dict(lines)
        self.words, self.calls, self.has_room, self.work = words, calls, has_room, []

    def __call__(self, work):
        self.work.append(work)
        if isinstance(work, Generate):
            calls = tuple(ToolCall(function=call) for call in self.calls)
            return Answer("" if calls else self.words, "Hm.", calls, "stop", False, Usage(1, 0, 1), Timing(0, 0, 0, 0))
        if not self.has_room:
            raise ContextExceeded("the examples", 9000, 4096)
        if isinstance(work, Complete):
            line = max(self.lines, key=lambda each: f" {each}".startswith(work.text) * self.lines[each])
            rest = f" {line}\n".removeprefix(work.text)
            return {rest[: min(rest.index(stop) for stop in work.stops if stop in rest) + 1]: -0.01}
        before = self._mass(work.text) if work.text else 1
        masses = {each: self._mass(work.text + each) for each in work.continuations}
        return {each: math.log(mass / before) if mass else STRAY for each, mass in masses.items()}

    def _mass(self, text):
        return sum(share for line, share in self.lines.items() if f" {line}\n".startswith(text))


def drive(strategy, model):
    """Returns the strategy's reply, with the model's own words before its text."""
    words, result, step = "", None, strategy.send
    try:
        while True:
            work = step(result)
            try:
                result, step = model(work), strategy.send
            except ContextExceeded as error:
                result, step = error, strategy.throw
            words += result.text if isinstance(result, Answer) and not work.only_reasoning else ""
    except StopIteration as end:
        return end.value._replace(text=words + end.value.text)


class Heard(NamedTuple):
    text: str
    effects: list[str]  # such as "HassLightSet light.hall light brightness=30"


class Talk:
    """One conversation. Each request goes to a new strategy, as after a restart."""

    def __init__(self, system=None, tools=TOOLS, states=None, fields=None, **settings):
        system = system or system_text()
        self.messages, self.tools, self.fields = [Message(role="system", content=system)], tools, fields or {}
        self.settings = load_settings(environment={}, **settings)
        states = {name: EntityState(state=state, attributes=more) for name, (state, more) in (states or {}).items()}
        self.house = SimulatedHouse(read_house(system), states)

    def reply(self, model):
        request = Request(messages=self.messages, tools=self.tools, **self.fields)
        reply = drive(HomeStrategy(self.settings).answer(request, Conversation().continued(request)), model)
        calls = tuple(ToolCall(function=call) for call in reply.calls)
        self.messages.append(Message(role="assistant", content=reply.text, tool_calls=calls))
        return reply

    def ask(self, text, model=None):
        """One request. Without a model, none may be needed."""
        self.messages.append(Message(role="user", content=text))
        return self.reply(Model(model) if isinstance(model, str | dict) else model or no_model)

    def result(self, data, error=False):
        self.messages.append(Message(role="tool", content=json.dumps({"data": data, "error": error})))

    def say(self, text, model=None):
        """A whole turn."""
        model = Model(model) if isinstance(model, str | dict) else model or no_model
        reply, effects = self.ask(text, model), []
        for _ in range(5):
            if not reply.calls:
                return Heard(reply.text, effects)
            for response in map(self.house.call, reply.calls):
                self.messages.append(Message(role="tool", content=response.result))
                effects += ["refused"] if response.effects is None else map(_spelt, response.effects)
            reply = self.reply(model)
        raise AssertionError("it does not stop calling")


def no_model(work):
    raise AssertionError(f"the model was asked: {type(work).__name__}")


def call(tool, /, **arguments):
    return FunctionCall(name=tool, arguments=arguments)


def _spelt(effect):
    intent, entity, values = effect
    return " ".join(filter(None, [intent, entity, *(f"{key}={value}" for key, value in json.loads(values).items())]))
