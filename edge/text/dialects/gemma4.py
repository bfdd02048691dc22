"""Gemma 4: calls with bare keys and marker-delimited strings, and results inside the model's own turn."""

import json
import re
from typing import Any

from edge.api.messages import FunctionCall
from edge.text.dialects.dialect import Markers, TemplateMessage
from edge.text.grammar.gemma4 import QUOTE, Gemma4Values
from edge.text.grammar.lark import Lark, Schema

CALL = re.compile(r"\s*call:(?P<name>[^{]+?)\s*(?P<arguments>\{.*\})\s*", re.DOTALL)
BARE_KEY = re.compile(r"(?<=[{,])\s*([^\s{}\[\],:][^{}\[\],:]*?)\s*:")


class Gemma4Dialect:
    reasoning = Markers("<|channel>thought", "<channel|>")
    call = Markers("<|tool_call>", "<tool_call|>")

    def reshape(
        self, messages: list[TemplateMessage], tools: list[dict[str, Any]]
    ) -> tuple[list[TemplateMessage], list[dict[str, Any]]]:
        shaped: list[TemplateMessage] = []
        for message in messages:
            previous = shaped[-1] if shaped else {}
            if message["role"] == "tool":
                responses = previous.setdefault("tool_responses", [])
                responses.append({"name": message["name"], "response": message["content"]})
                previous["content"] = ""  # the template would put it after the results, and end the turn
            elif "tool_responses" in previous and not previous["content"] and message["role"] == "assistant":
                previous["tool_calls"] += message.get("tool_calls", [])
                previous["content"] = message["content"]
            else:
                shaped.append(message)
        return shaped, tools

    def call_grammar(self, lark: Lark, name: str, parameters: Schema) -> str:
        return f"{lark.text(f'call:{name}')} {Gemma4Values(lark, parameters).value(parameters)}"

    def parse_call(self, text: str) -> FunctionCall:
        call = CALL.fullmatch(text)
        if not call:
            raise ValueError("it is not of the form call:NAME{...}")
        pieces = call["arguments"].split(QUOTE)
        as_json = "".join(
            json.dumps(piece) if index % 2 else BARE_KEY.sub(lambda key: json.dumps(key[1]) + ":", piece)
            for index, piece in enumerate(pieces)
        )
        return FunctionCall(name=call["name"], arguments=json.loads(as_json))
