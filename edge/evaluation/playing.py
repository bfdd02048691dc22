"""Plays a dialogue against a model, as Home Assistant and a user would."""

import time
from collections.abc import Iterator, Sequence

from pydantic import BaseModel, TypeAdapter

from edge.api.messages import FunctionCall, Message, Tool, ToolCall
from edge.evaluation.backends import Backend, BackendReply
from edge.evaluation.commands import CommandSet, Dialogue, Effect, HousePrompt, ScoredTurn
from edge.evaluation.scoring import Verdict, judge
from edge.evaluation.simulation import SimulatedHouse
from edge.home.guard.ways_in import GUARDED_DOMAINS, WaysIn
from edge.home.intents import intent_table
from edge.home.language import QUESTION_MARKS, languages_with_a_file
from edge.home.wording import Wording
from power.energy import EnergyMeasurement
from power.monitor import PowerMonitor

MAX_ROUNDS = 6


class TurnResult(BaseModel):
    house: str
    command: str
    kind: str | None
    verdict: Verdict
    calls: tuple[FunctionCall, ...]
    text: str
    error: str | None
    asked: bool  # it put a question before it did anything
    confirmed: bool  # and was told yes
    used_model: bool
    is_first: bool  # of its house to use the model, so that it paid for the prefill
    seconds: float
    joules: float | None


def evaluate(backend: Backend, commands: CommandSet, monitor: PowerMonitor | None = None) -> Iterator[TurnResult]:
    prefilled: set[str] = set()
    for dialogue in commands.commands:
        player = _Player(backend, dialogue, commands.houses[dialogue.house].with_additions(dialogue))
        for turn in dialogue.turns:
            if turn.given:
                player.tell(turn)
                continue
            measurement = EnergyMeasurement(monitor) if monitor else None
            result = player.play(turn)
            energy = measurement.close() if measurement else None
            result.joules = energy.joules if energy else result.joules
            result.is_first = result.used_model and dialogue.house not in prefilled
            prefilled |= {dialogue.house} if result.used_model else set()
            yield result


class _Player:
    def __init__(self, backend: Backend, dialogue: Dialogue, prompt: HousePrompt) -> None:
        self._backend, self._dialogue, self._prompt = backend, dialogue, prompt
        self._house = SimulatedHouse(prompt.house, prompt.states, dialogue.device_classes)
        self._messages = [Message(role="system", content=prompt.system)]

    def tell(self, turn: ScoredTurn) -> None:
        """History that every model gets alike."""
        assert turn.given
        self._messages += [Message(role="user", content=turn.text)] * bool(turn.text)
        if turn.given.calls:
            self._run(BackendReply(turn.given.calls))
        self._messages.append(Message(role="assistant", content=turn.given.reply))

    def play(self, turn: ScoredTurn) -> TurnResult:
        started, is_last = time.perf_counter(), turn is self._dialogue.turns[-1]
        self._messages.append(Message(role="user", content=turn.text))
        replies: list[BackendReply] = []
        done: list[Effect | None] = []
        asked = confirmed = False
        while len(replies) < MAX_ROUNDS and not (done and is_last and not turn.say):  # its last words are not scored
            replies.append(reply := self._backend.ask(self._messages, self._prompt.tools))
            if reply.calls:
                done += self._run(reply)
                continue
            self._messages.append(Message(role="assistant", content=reply.text))
            is_question = not done and reply.text.rstrip().endswith(tuple(QUESTION_MARKS))
            asked |= is_question
            if not is_question or confirmed or not (yes := turn.consent or self._yes_to_opening(turn, reply.text)):
                break
            self._messages.append(Message(role="user", content=yes))
            confirmed = True
        text, error = " ".join(each.text for each in replies if each.text), replies[-1].error
        joules = [each.joules for each in replies if each.joules is not None]
        return TurnResult(
            house=self._dialogue.house,
            command=turn.text,
            kind=self._dialogue.kind,
            verdict="idle" if error and not done else judge(turn, set(filter(None, done)), None in done, text),
            calls=tuple(call for each in replies for call in each.calls),
            text=text,
            error=error,
            asked=asked,
            confirmed=confirmed,
            used_model=any(each.used_model for each in replies),
            is_first=False,
            seconds=round(time.perf_counter() - started, 3),
            joules=sum(joules) if joules else None,
        )

    def _run(self, reply: BackendReply) -> Sequence[Effect | None]:
        """None stands for a call that was refused."""
        calls = tuple(ToolCall(id=f"call_{at}", function=call) for at, call in enumerate(reply.calls))
        responses = [self._house.call(call) for call in reply.calls]
        self._messages.append(Message(role="assistant", content=reply.text, tool_calls=calls))
        pairs = zip(calls, responses, strict=True)
        self._messages += (Message(role="tool", content=each.result, tool_call_id=call.id) for call, each in pairs)
        return [effect for each in responses for effect in ([None] if each.effects is None else each.effects)]

    def _yes_to_opening(self, turn: ScoredTurn, question: str) -> str | None:
        """A user who wants something opened says yes to the guard's question, even if it names the wrong door."""
        domains = {entity.partition(".")[0] for effects in turn.accepted for _, entity, _ in effects}
        if [] in turn.accepted or domains.isdisjoint(GUARDED_DOMAINS):
            return None
        table = intent_table(self._prompt.house, TypeAdapter(list[Tool]).validate_python(self._prompt.tools))
        for language in languages_with_a_file():
            if any(map(WaysIn((language,), {}).opens, Wording(language, table).read_question(question))):
                return language.words.answers.yes[0]
        return None
