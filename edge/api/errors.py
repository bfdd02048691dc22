"""A request that cannot be answered."""

import re
from typing import TYPE_CHECKING, Literal

from common.errors import UserError

if TYPE_CHECKING:  # an answer holds messages, whose pictures raise these errors
    from edge.api.answer import Answer

ErrorCode = Literal[
    "invalid_request", "too_large", "unsupported", "context_exceeded", "template", "tool_call", "schema",
    "busy", "expired", "shutting_down", "stalled", "internal",
]  # fmt: skip
MAX_LOGGED_CHARACTERS = 500
FROM_FIRST_QUOTE = re.compile(r"(?<!\w)['\"].*", re.DOTALL)  # a quotation may have been cut short


class RequestError(UserError):
    def __init__(self, code: ErrorCode, message: str, quoted: str = "") -> None:
        """`quoted` is the part of the message that may repeat what the user or the model said.

        Without it, all from the first quotation mark on counts as such. So give a client's text with `!r`.
        """
        super().__init__(message)
        self.code = code
        shown = message.replace(quoted, "…") if quoted else FROM_FIRST_QUOTE.sub("…", message)
        self.without_words = " ".join(shown.split())[:MAX_LOGGED_CHARACTERS]  # on one line
        self.is_reported = False  # to the telemetry


class ContextExceeded(RequestError):
    def __init__(self, what: str, tokens: int, context: int) -> None:
        advice = "send less or raise --context"
        super().__init__(
            "context_exceeded", f"{what}, which with the answer exceeds the context of {context}; {advice}"
        )
        self.tokens, self.context = tokens, context


class UnfinishedCall(RequestError):
    def __init__(self, answer: "Answer") -> None:
        """`answer` is all that came before the call."""
        super().__init__("tool_call", "the length limit cut a tool call short; raise max_tokens")
        self.answer = answer
