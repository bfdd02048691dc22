"""Granite 3: one marker, and then a JSON list of calls."""

from edge.text.dialects.dialect import Markers, TemplateTool, with_instructions
from edge.text.dialects.json_calls import JsonCallDialect
from edge.text.history import TemplateMessage

TOOL_INSTRUCTIONS = "To use the available tools, answer with nothing but <|tool_call|> and a JSON list of the calls."
THINKING_INSTRUCTIONS = "First reason inside <think></think>, and then answer inside <response></response>."


class Granite3Dialect(JsonCallDialect):
    call = Markers("<|tool_call|>", "")
    lists_calls = True
    unspoken = ("<response>", "</response>")

    def reshape(
        self, messages: list[TemplateMessage], tools: list[TemplateTool], think: bool
    ) -> tuple[list[TemplateMessage], list[TemplateTool]]:
        if messages[0]["role"] == "system" and (tools or think):  # which replaces the template's own instructions
            messages = with_instructions(messages, TOOL_INSTRUCTIONS if tools else THINKING_INSTRUCTIONS)
        return [self.with_calls_as_text(message) for message in messages], tools
