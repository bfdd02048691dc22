"""What counts as a call while no tool may be called."""

from edge.api.conversation import Conversation
from edge.api.request import MAX_TOOLS
from edge.text.calls.markup import MENTION
from edge.text.calls.toolbox import Toolbox


def withheld_tools(conversation: Conversation) -> Toolbox | None:
    """The tools that the model may know of. None for a client that teaches it a call's markup, to read that itself."""
    messages = conversation.messages
    if any(MENTION.search(message.content) for message in messages if message.role in ("system", "user")):
        return None
    called = [call.function.name for message in messages for call in message.tool_calls]
    return Toolbox.of_names([*(tool.function.name for tool in conversation.tools), *called[-MAX_TOOLS:]])
