"""JSON between `<tool_call>` tags: the form of Qwen3 and Granite 4, and the one that we ask of every other model."""

import itertools

from edge.text.dialects.dialect import Markers, TemplateTool, as_json, with_instructions
from edge.text.dialects.json_calls import JsonCallDialect
from edge.text.history import TemplateMessage, merge_neighbours

INSTRUCTIONS = (
    "You can call these functions:\n{tools}\n"
    'To call one, write <tool_call>{{"name": NAME, "arguments": OBJECT}}</tool_call>'
)
AFTER_RESULTS = "Now tell me what happened, in one short sentence."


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
        return merge_neighbours(_results_as_text(messages)), []


def _results_as_text(messages: list[TemplateMessage]) -> list[TemplateMessage]:
    """Without tags, which a model that was not trained on them echoes."""
    shaped: list[TemplateMessage] = []
    for role, run in itertools.groupby(messages, lambda message: message["role"]):
        neighbours = list(run)
        if role == "tool":
            results = "".join(f"Result: {message['content']}\n" for message in neighbours)
            neighbours = [{"role": "user", "content": results + AFTER_RESULTS}]
        shaped += neighbours
    return shaped
