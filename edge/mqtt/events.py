"""The messages that the daemon publishes."""

from typing import Literal

from pydantic import BaseModel

from edge.api.answer import FinishReason, Timing, Usage
from edge.api.messages import ToolCall
from edge.api.parsing import EchoedId
from power.energy import Energy


class Fault(BaseModel):
    code: str
    message: str


class ReplyEvent(BaseModel):
    event_type: Literal["done", "error"]
    id: EchoedId
    node: str
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: FinishReason | None = None
    rolled: bool = False
    usage: Usage | None = None
    timing: Timing | None = None
    energy: Energy | None = None
    estimated_joules: float | None = None
    error: Fault | None = None


class StreamChunk(BaseModel):
    id: EchoedId
    seq: int
    text: str
