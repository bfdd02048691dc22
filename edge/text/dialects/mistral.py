"""Mistral's three forms: `NAME[ARGS]{...}`, the same with an id, and Nemo's JSON list."""

import hashlib
import json
import re

from edge.api.messages import FunctionCall
from edge.text.dialects.dialect import Dialect, Markers, TemplateTool, as_json, with_instructions
from edge.text.dialects.json_calls import JsonCallDialect
from edge.text.grammar.lark import Lark
from edge.text.grammar.values import JSON, Values
from edge.text.history import TemplateMessage
from edge.text.schemas.shapes import Shape

ARGUMENTS, CALL_ID, USER = "[ARGS]", "[CALL_ID]", "[INST]"
ID_LENGTH = 9
ID_REGEX = f"/[A-Za-z0-9]{{{ID_LENGTH}}}/"
TOOL_LIST = re.compile(r"\[AVAILABLE_TOOLS\].*?\[/AVAILABLE_TOOLS\]", re.DOTALL)
THINKING_INSTRUCTIONS = "First reason inside [THINK] and [/THINK], and then give the answer."


class _Mistral(Dialect):
    reasoning = Markers("[THINK]", "[/THINK]")
    call = Markers("[TOOL_CALLS]", "")

    def __init__(self, can_think: bool = False) -> None:
        self._can_think = can_think

    def reshape(
        self, messages: list[TemplateMessage], tools: list[TemplateTool], think: bool
    ) -> tuple[list[TemplateMessage], list[TemplateTool]]:
        """Gives each call an id of the length that the templates demand. Results follow in their calls' order."""
        shaped, ids = [], list[str]()
        for message in messages:
            if calls := message.get("tool_calls"):
                ids = [_id_of(call["function"], index) for index, call in enumerate(calls)]
                message = message | {"tool_calls": [call | {"id": id_} for call, id_ in zip(calls, ids, strict=True)]}
                if self._can_think and (reasoning := message.get("reasoning")):
                    message["content"] = reasoning.join(self.reasoning) + message["content"]
            elif message["role"] == "tool":
                message = message | {"tool_call_id": ids.pop(0)}
            shaped.append(message)
        if think and self._can_think and messages[0]["role"] == "system":  # which replaces the template's own
            shaped = with_instructions(shaped, THINKING_INSTRUCTIONS)
        return shaped, tools

    def amend(self, prompt: str) -> str:
        """Moves the tools from the last turn to the first, where they are evaluated once and outlast a roll."""
        first, tools = prompt.find(USER), TOOL_LIST.search(prompt)
        if not tools or not 0 <= first < tools.start():
            return prompt
        return prompt[:first] + tools[0] + prompt[first : tools.start()] + prompt[tools.end() :]


class MistralDialect(_Mistral):
    def __init__(self, has_ids: bool, can_think: bool = False) -> None:
        super().__init__(can_think)
        self._has_ids = has_ids

    def call_grammar(self, lark: Lark, name: str, arguments: Shape) -> str:
        call_id = f"({lark.marker(CALL_ID)} {lark.terminal(ID_REGEX)})?" if self._has_ids else ""
        return f"{lark.text(name)} {call_id} {lark.marker(ARGUMENTS)} {Values(lark, JSON).value(arguments)}"

    def call_text(self, call: FunctionCall) -> str:
        call_id = CALL_ID + _id_of(call.model_dump(), 0) if self._has_ids else ""
        return f"{call.name}{call_id}{ARGUMENTS}{as_json(call.arguments)}"

    def read_calls(self, text: str) -> list[FunctionCall]:
        head, _, arguments = text.partition(ARGUMENTS)
        return [FunctionCall(name=head.partition(CALL_ID)[0], arguments=json.loads(arguments))]


class MistralListDialect(_Mistral, JsonCallDialect):
    lists_calls = True

    def ending_grammar(self, lark: Lark) -> str:
        with_id = lark.terminal(rf'", \"id\": \"" {ID_REGEX} "\"}}"')
        return lark.rule(lark.text("}"), with_id)


def _id_of(function: object, index: int) -> str:
    """It depends on nothing outside its message, so dropping old turns does not change it."""
    return hashlib.sha256(as_json([function, index]).encode()).hexdigest()[:ID_LENGTH]
