"""Llama 3.1 and later: a call is a bare JSON object, and a message holds only one."""

import json
from typing import Any

from edge.api.messages import FunctionCall
from edge.text.dialects.dialect import Markers, TemplateMessage
from edge.text.grammar.lark import Lark, Schema

TEMPLATE_SIGN = "<|start_header_id|>ipython"


class Llama3Dialect:
    reasoning = Markers("<think>", "</think>")
    call = Markers('{"name":', "}")

    def reshape(
        self, messages: list[TemplateMessage], tools: list[dict[str, Any]]
    ) -> tuple[list[TemplateMessage], list[dict[str, Any]]]:
        shaped: list[TemplateMessage] = []
        for message in messages:
            shaped += [message | {"tool_calls": [call]} for call in message.get("tool_calls", [])] or [message]
        return shaped, tools

    def call_grammar(self, lark: Lark, name: str, parameters: Schema) -> str:
        head = f' {json.dumps(name, ensure_ascii=False)}, "parameters": '
        return f"{lark.text(head)} {lark.json(parameters)}"

    def parse_call(self, text: str) -> FunctionCall:
        fields = json.loads(text.join(self.call))
        return FunctionCall(name=fields["name"], arguments=fields.get("parameters", {}))
