"""What the house adds to one request: an example turn, a decision to make, and narrower tools."""

import itertools
from collections.abc import Sequence

from edge.api.messages import Function, Message, Tool
from edge.home.actions import Toolbox
from edge.home.decision import Decider, Decision
from edge.home.examples import example_turn
from edge.home.house import House, find_house
from edge.home.queries import Inquiry
from edge.home.schemas import narrowed_schema

MAX_REQUEST_CHARACTERS = 1000  # a longer message is no spoken command, and would be evaluated twice
EARLIER_MESSAGES = 8  # in which a guarded entity may have been named


class Hold:
    def __init__(self, house: House, messages: Sequence[Message], tools: Sequence[Tool]) -> None:
        self._house, self._toolbox = house, Toolbox(tools)
        last = max((at for at, message in enumerate(messages) if message.role == "user"), default=0)
        self._said = messages[last].content if messages[last].role == "user" else ""
        spoken = (message.content for message in messages[:last] if message.role in ("user", "assistant"))
        self._earlier = " ".join(text[:MAX_REQUEST_CHARACTERS] for text in [*spoken][-EARLIER_MESSAGES:])
        calls = itertools.chain.from_iterable(message.tool_calls for message in messages[last:])
        self._called = {call.function.name for call in calls}  # since the user spoke

    def examples(self) -> tuple[Message, ...]:
        return example_turn(self._house, self._toolbox)

    def decide(self) -> Inquiry[Decision]:
        """For a prompt that has the examples."""
        toolbox = self._toolbox
        if self._called - {function.name for function in (*toolbox.reading, *toolbox.others)}:
            return Decision(functions=tuple(toolbox.others))  # all of the request was carried out at once
        if not 0 < len(self._said.strip()) <= MAX_REQUEST_CHARACTERS:
            return Decision(functions=(*toolbox.reading, *toolbox.others))
        return (yield from Decider(self._house, toolbox, self._said, self._earlier, bool(self._called)).decide())

    def narrowed(self, functions: Sequence[Function], may_open: bool = True) -> tuple[Tool, ...]:
        """Without those that can reach nothing. Without `may_open`, none reaches a lock, a cover or a valve."""
        schemas = (
            (each, narrowed_schema(each, self._house, self._toolbox, self._said, may_open)) for each in functions
        )
        return tuple(Tool(function=each.narrowed(schema)) for each, schema in schemas if schema is not None)

    @property
    def harmless(self) -> tuple[Tool, ...]:
        return self.narrowed(self._toolbox.reading)


def hold_to_house(messages: Sequence[Message], tools: Sequence[Tool]) -> Hold | None:
    """None for a request that is not recognised as a house's."""
    house = find_house(messages, tools)
    return Hold(house, messages, tools) if house else None
