"""Llama 3.1 and later: a call is a bare JSON object, and a message holds only one."""

from edge.text.dialects.dialect import Markers, TemplateTool
from edge.text.dialects.json_calls import JsonCallDialect
from edge.text.history import TemplateMessage, with_user_first

TEMPLATE_SIGN = "<|start_header_id|>ipython"


class Llama3Dialect(JsonCallDialect):
    call = Markers("", "")  # so its calls are found as any call that is written as text
    arguments_key = "parameters"

    def reshape(
        self, messages: list[TemplateMessage], tools: list[TemplateTool], think: bool
    ) -> tuple[list[TemplateMessage], list[TemplateTool]]:
        shaped: list[TemplateMessage] = []
        for message in with_user_first(messages) if tools else messages:  # the tools go into the first message
            shaped += [message | {"tool_calls": [call]} for call in message.get("tool_calls", [])] or [message]
        return shaped, tools
