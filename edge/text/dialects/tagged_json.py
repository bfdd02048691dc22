"""JSON between `<tool_call>` tags: the form of Qwen3 and Granite 4, and the one that we ask of every other model."""

from edge.text.dialects.dialect import Markers, TemplateTool, as_json, with_instructions
from edge.text.dialects.json_calls import JsonCallDialect
from edge.text.history import TemplateMessage, merge_neighbours

INSTRUCTIONS = (
    "You can call these functions:\n{tools}\n"
    'To call one, write <tool_call>{{"name": NAME, "arguments": OBJECT}}</tool_call>'
)


class TaggedJsonDialect(JsonCallDialect):
    call = Markers("<tool_call>", "</tool_call>")

    def __init__(self, is_native: bool, renders_calls: bool = True) -> None:
        """A native template shows the tools itself."""
        self._is_native = is_native
        self._renders_calls = is_native and renders_calls
        self.padding = "\n" if is_native else ""

    def reshape(
        self, messages: list[TemplateMessage], tools: list[TemplateTool], think: bool
    ) -> tuple[list[TemplateMessage], list[TemplateTool]]:
        if not self._renders_calls:
            messages = [self.with_calls_as_text(message) for message in messages]
        if self._is_native:
            return messages, tools
        if tools:
            offer = INSTRUCTIONS.format(tools="\n".join(as_json(tool["function"]) for tool in tools))
            messages = with_instructions(messages, offer)
        return merge_neighbours([_result_as_text(message) for message in messages]), []


def _result_as_text(message: TemplateMessage) -> TemplateMessage:
    if message["role"] != "tool":
        return message
    return {"role": "user", "content": f"<tool_response>{message['content']}</tool_response>"}
