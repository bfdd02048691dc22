"""JSON between `<tool_call>` tags: Qwen's own form, and the one that we ask of every other model."""

import json
from typing import Any

from edge.api.messages import FunctionCall
from edge.text.dialects.dialect import Markers, TemplateMessage
from edge.text.grammar.lark import Lark, Schema

INSTRUCTIONS = (
    "You can call these functions:\n{tools}\n"
    'To call one, write <tool_call>{{"name": NAME, "arguments": OBJECT}}</tool_call>'
)


class TaggedJsonDialect:
    reasoning = Markers("<think>", "</think>")
    call = Markers("<tool_call>", "</tool_call>")

    def __init__(self, is_native: bool) -> None:
        self._is_native = is_native

    def reshape(
        self, messages: list[TemplateMessage], tools: list[dict[str, Any]]
    ) -> tuple[list[TemplateMessage], list[dict[str, Any]]]:
        if self._is_native:
            return messages, tools
        if tools:
            offer = INSTRUCTIONS.format(tools="\n".join(_json(tool["function"]) for tool in tools))
            leading = 1 if messages[0]["role"] == "system" else 0
            messages = [*messages[:leading], {"role": "system", "content": offer}, *messages[leading:]]
        shaped: list[TemplateMessage] = []
        for message in map(self._as_text, messages):
            if shaped and shaped[-1]["role"] == message["role"]:  # many templates insist that roles alternate
                shaped[-1]["content"] += "\n\n" + message["content"]
            else:
                shaped.append(message)
        return shaped, []

    def call_grammar(self, lark: Lark, name: str, parameters: Schema) -> str:
        line_end = "\n" if self._is_native else ""
        head = f'{line_end}{{"name": {_json(name)}, "arguments": '
        return f"{lark.text(head)} {lark.json(parameters)} {lark.text('}' + line_end)}"

    def parse_call(self, text: str) -> FunctionCall:
        return FunctionCall.model_validate(json.loads(text))

    def _as_text(self, message: TemplateMessage) -> TemplateMessage:
        if message["role"] == "tool":
            return {"role": "user", "content": f"<tool_response>{message['content']}</tool_response>"}
        calls = (_json(call["function"]).join(self.call) for call in message.get("tool_calls", []))
        return {"role": message["role"], "content": message["content"] + "".join(calls)}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
