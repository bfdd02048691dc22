"""What a dialect offers."""

from typing import Any, NamedTuple, Protocol

from edge.api.messages import FunctionCall
from edge.text.grammar.lark import Lark, Schema

TemplateMessage = dict[str, Any]  # a message in the shape that a template reads


class Markers(NamedTuple):
    opening: str
    closing: str


class Dialect(Protocol):
    reasoning: Markers
    call: Markers

    def reshape(
        self, messages: list[TemplateMessage], tools: list[dict[str, Any]]
    ) -> tuple[list[TemplateMessage], list[dict[str, Any]]]:
        """The messages and tools as this family's template expects them."""

    def call_grammar(self, lark: Lark, name: str, parameters: Schema) -> str:
        """What may stand between the call markers, for one function."""

    def parse_call(self, text: str) -> FunctionCall:
        """Reads what stands between the call markers. Raises ValueError."""
