"""LFM2 and LFM2.5: a Python list of calls."""

from edge.api.messages import FunctionCall
from edge.text.calls.scanner import Scanner
from edge.text.dialects.dialect import Dialect, Markers, TemplateTool, as_json
from edge.text.grammar.lark import Lark
from edge.text.grammar.values import PLAIN_KEY, PYTHON, Values
from edge.text.history import TemplateMessage
from edge.text.schemas.shapes import Shape

TEMPLATE_SIGN = "List of tools: "  # most of its templates never mention the markers


class Lfm2Dialect(Dialect):
    call = Markers("<|tool_call_start|>", "<|tool_call_end|>")
    lists_calls = True

    def reshape(
        self, messages: list[TemplateMessage], tools: list[TemplateTool], think: bool
    ) -> tuple[list[TemplateMessage], list[TemplateTool]]:
        """The one template that renders calls does not escape their strings."""
        return [self.with_calls_as_text(message) for message in messages], tools

    def call_grammar(self, lark: Lark, name: str, arguments: Shape) -> str:
        return f"{lark.text(name)} {Values(lark, PYTHON).keyword_arguments(arguments)}"

    def call_text(self, call: FunctionCall) -> str:
        keys = (key if PLAIN_KEY.fullmatch(key) else as_json(key) for key in call.arguments)
        values = (repr(each) if isinstance(each, bool | None) else as_json(each) for each in call.arguments.values())
        return f"{call.name}({', '.join(map('='.join, zip(keys, values, strict=True)))})"

    def read_calls(self, text: str) -> list[FunctionCall]:
        scanner, calls = Scanner(text), list[FunctionCall]()
        scanner.expect("[")
        while not scanner.ends_with("]", is_first=not calls):
            name = scanner.before("(")
            calls.append(FunctionCall(name=name, arguments=scanner.members()))
        return calls
