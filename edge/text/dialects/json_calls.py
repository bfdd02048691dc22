"""The base of the dialects whose call is a JSON object with a name and arguments."""

import json

from edge.api.messages import FunctionCall
from edge.text.dialects.dialect import Dialect, as_json
from edge.text.grammar.lark import Lark
from edge.text.grammar.values import JSON, Values
from edge.text.schemas.shapes import Shape


class JsonCallDialect(Dialect):
    arguments_key = "arguments"
    padding = ""  # on each side of the object

    def call_grammar(self, lark: Lark, name: str, arguments: Shape) -> str:
        return f"{lark.text(self._head(name))} {Values(lark, JSON).value(arguments)} {self.ending_grammar(lark)}"

    def ending_grammar(self, lark: Lark) -> str:
        return lark.text("}" + self.padding)

    def call_text(self, call: FunctionCall) -> str:
        return f"{self._head(call.name)}{as_json(call.arguments)}}}{self.padding}"

    def read_calls(self, text: str) -> list[FunctionCall]:
        decoded = json.loads(text)
        calls = decoded if self.lists_calls else [decoded]
        try:
            return [FunctionCall(name=call["name"], arguments=call[self.arguments_key]) for call in calls]
        except (TypeError, KeyError):
            raise ValueError("it lacks a name or arguments") from None

    def _head(self, name: str) -> str:
        return f'{self.padding}{{"name": {as_json(name)}, "{self.arguments_key}": '
