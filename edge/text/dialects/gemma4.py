"""Gemma 4: calls with bare keys and marker-delimited strings, and results inside the model's own turn."""

from typing import Any

from edge.api.messages import FunctionCall
from edge.text.calls.scanner import GEMMA_QUOTE, Scanner
from edge.text.dialects.dialect import Dialect, Markers, TemplateTool, as_json
from edge.text.dialects.gemma4_declarations import KEY_DISGUISE, declaration
from edge.text.grammar.lark import Lark
from edge.text.grammar.values import PLAIN_KEY, Notation, Values, in_quotes
from edge.text.history import TemplateMessage
from edge.text.schemas.limits import Deadline
from edge.text.schemas.shapes import Shape

NOTATION = Notation(quotes=(GEMMA_QUOTE,), comma=",", colon=":", has_bare_keys=True)
RESULT_END, TURN_END = "<tool_response|>", "<turn|>\n"


class Gemma4Dialect(Dialect):
    reasoning = Markers("<|channel>thought", "<channel|>")
    call = Markers("<|tool_call>", "<tool_call|>")
    unspoken = ("<|channel>",)

    def reshape(
        self, messages: list[TemplateMessage], tools: list[TemplateTool], think: bool
    ) -> tuple[list[TemplateMessage], list[TemplateTool]]:
        shaped: list[TemplateMessage] = []
        for message in messages:
            if message["role"] == "tool":
                responses = shaped[-1].setdefault("tool_responses", [])
                responses.append({"name": message["name"], "response": message["content"]})
                shaped[-1]["content"] = ""  # the template would put it after the results, and end the turn
            else:
                shaped.append(dict(message))
        deadline = Deadline()
        return shaped, [tool | {"function": declaration(tool["function"], deadline.share())} for tool in tools]

    def amend(self, prompt: str) -> str:
        """After a result the model's turn goes on, or is closed before another's. The templates do neither."""
        prompt = prompt.replace(f"{RESULT_END}<|turn>model\n", RESULT_END)
        return prompt.replace(f"{RESULT_END}<|turn>", f"{RESULT_END}{TURN_END}<|turn>").replace(KEY_DISGUISE, "")

    def call_grammar(self, lark: Lark, name: str, arguments: Shape) -> str:
        return f"{lark.text(f'call:{name}')} {Values(lark, NOTATION).value(arguments)}"

    def call_text(self, call: FunctionCall) -> str:
        return f"call:{call.name}{_written(call.arguments)}"

    def read_calls(self, text: str) -> list[FunctionCall]:
        scanner = Scanner(text)
        scanner.skip_space().expect("call:")
        return [FunctionCall(name=scanner.before("{"), arguments=scanner.members())]


def _written(value: Any) -> str:
    """With keys in the template's order."""
    if isinstance(value, dict):
        keys = {key: key if PLAIN_KEY.fullmatch(key) else _written(key) for key in sorted(value, key=str.lower)}
        return "{" + ",".join(f"{spelt}:{_written(value[key])}" for key, spelt in keys.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    return in_quotes(value, GEMMA_QUOTE) if isinstance(value, str) else as_json(value)
