"""A request that cannot be answered."""

from typing import Literal

from boards.errors import UserError

ErrorCode = Literal[
    "invalid_request", "too_large", "unsupported", "context_exceeded", "template", "tool_call",
    "busy", "expired", "shutting_down", "internal",
]  # fmt: skip


class RequestError(UserError):
    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code
