"""What every dialect offers, and what most share."""

import json
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from edge.api.messages import FunctionCall
from edge.text.grammar.lark import Lark
from edge.text.history import TemplateMessage
from edge.text.schemas.shapes import Shape

TemplateTool = dict[str, Any]


class Markers(NamedTuple):
    opening: str
    closing: str


class Dialect(ABC):
    reasoning = Markers("<think>", "</think>")
    call: Markers  # either may be empty
    lists_calls = False  # between its markers stands `[CALL, CALL]`, and not one call
    unspoken: tuple[str, ...] = ()  # markup that a model may write, and that means nothing

    def reshape(
        self, messages: list[TemplateMessage], tools: list[TemplateTool], think: bool
    ) -> tuple[list[TemplateMessage], list[TemplateTool]]:
        """The messages and tools as this family's template expects them. The arguments are left unchanged."""
        return messages, tools

    def amend(self, prompt: str) -> str:
        """Mends in the rendered text what no shape of the messages can."""
        return prompt

    @abstractmethod
    def call_grammar(self, lark: Lark, name: str, arguments: Shape) -> str:
        """The grammar of one call, without the markers."""

    @abstractmethod
    def call_text(self, call: FunctionCall) -> str:
        """One call, without the markers."""

    @abstractmethod
    def read_calls(self, text: str) -> list[FunctionCall]:
        """Reads what stands between the markers. Raises ValueError."""

    def write_call(self, *calls: FunctionCall) -> str:
        """The calls with their markers, as the model would write them."""
        texts = [self.call_text(call) for call in calls]
        if self.lists_calls and texts:
            texts = [f"[{', '.join(texts)}]"]
        return "".join(text.join(self.call) for text in texts)

    def with_calls_as_text(self, message: TemplateMessage) -> TemplateMessage:
        """For a template that would leave a message's calls out."""
        calls = (FunctionCall(**call["function"]) for call in message.get("tool_calls", []))
        rest = {key: value for key, value in message.items() if key != "tool_calls"}
        return rest | {"content": message["content"] + self.write_call(*calls)}


def with_instructions(messages: list[TemplateMessage], instructions: str) -> list[TemplateMessage]:
    """Adds them to the end of the system text."""
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": instructions}, *messages]
    return [messages[0] | {"content": f"{messages[0]['content']}\n\n{instructions}"}, *messages[1:]]


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
