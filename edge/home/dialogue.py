"""A conversation as turns: what the user said, the calls that followed with their results, and the reply."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from edge.api.messages import FunctionCall, Message
from edge.home.house import Entity, State, read_states
from edge.home.intents import LIST_ITEMS, LIVE_CONTEXT, READING, intent_of
from edge.text.history import results_of


@dataclass(frozen=True)
class Outcome:
    """A call, and what came back. Home Assistant's releases and integrations each wrap that in their own way."""

    call: FunctionCall
    result: str

    @property
    def intent(self) -> str:
        return intent_of(self.call.name)

    @property
    def is_reading(self) -> bool:
        return self.intent in READING

    def field(self, name: str) -> Any:
        return next(iter(self.fields(name)), None)

    def fields(self, name: str) -> list[Any]:
        """The outermost first."""
        return [layer[name] for layer in self._layers if name in layer]

    @property
    def is_error(self) -> bool:
        return any(
            each.get("error") or each.get("success") is False or each.get("response_type") == "error"
            for each in self._layers
        )

    @property
    def is_success(self) -> bool:
        """Not of a result in a form that we do not know."""
        is_said = self.field("error") is False or self.field("success") or self.field("response_type") == "action_done"
        return bool(is_said) and not self.is_error

    def names(self, field: str) -> list[str]:
        """Of the entities under "success" or "failed"."""
        targets: list[Any] = next((each[field] for each in self._layers if isinstance(each.get(field), list)), [])
        return [str(each.get("name")) for each in targets if isinstance(each, dict) and each.get("type") != "area"]

    @functools.cached_property
    def states(self) -> list[State]:
        text = self.field("result") if self._layers else self.result
        return read_states(text) if self.intent == LIVE_CONTEXT and isinstance(text, str) else []

    @property
    def items(self) -> list[str] | None:
        """What is still to do on a list that was read."""
        listed = next((each for each in map(self.field, ("items", "result")) if isinstance(each, list)), None)
        if self.intent != LIST_ITEMS or listed is None:
            return None
        entries = (each for each in listed if isinstance(each, dict) and each.get("status") != "completed")
        return [str(each.get("summary")) for each in entries]

    @functools.cached_property
    def _layers(self) -> list[dict[str, Any]]:
        try:
            layer, layers = json.loads(self.result), []
        except (ValueError, RecursionError):
            return []
        while isinstance(layer, dict):
            layers.append(layer)
            layer = layer.get("data", layer.get("result"))
        return layers


@dataclass
class Turn:
    said: str | None  # None where the assistant spoke first
    rounds: list[list[Outcome]] = field(default_factory=list)
    reply: str = ""  # the assistant's last message, if that had no calls

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for outcomes in self.rounds for outcome in outcomes]

    @property
    def acts(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.is_reading]

    def unmade(self, calls: Sequence[FunctionCall]) -> tuple[FunctionCall, ...]:
        return tuple(call for call in calls if all(call != outcome.call for outcome in self.outcomes))

    def last(self, intent: str) -> Outcome | None:
        return next((outcome for outcome in reversed(self.outcomes) if outcome.intent == intent), None)


def turns_of(messages: Sequence[Message]) -> list[Turn]:
    """There is always at least one."""
    turns = [Turn(None)]
    for at, message in enumerate(messages):
        if message.role == "user":
            turns.append(Turn(message.content))
        elif message.role == "assistant":
            turns[-1].reply = "" if message.tool_calls else message.content.strip()
            if calls := message.tool_calls:
                results = {
                    place: messages[index].content for place, index in results_of(calls, messages, at + 1).items()
                }
                turns[-1].rounds.append([Outcome(call.function, results.get(n, "")) for n, call in enumerate(calls)])
    return turns if len(turns) == 1 or turns[0].reply or turns[0].rounds else turns[1:]


def states_in(turns: Sequence[Turn]) -> dict[Entity, State]:
    """The latest of each entity."""
    return {state.entity: state for turn in turns for outcome in turn.outcomes for state in outcome.states}
