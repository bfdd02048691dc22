"""The one request type, and its answer."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt, field_validator, model_validator

from edge.text.messages import Message, Payload, Tool, ToolCall
from power.energy import Energy

MAX_ANSWER_TOKENS = 1 << 20
MAX_MESSAGES = 4096
MAX_TOOLS = 256
MAX_STOPS = 32

Name = Annotated[str, Field(min_length=1, max_length=256)]
RequestId = StrictInt | Name
FinishReason = Literal["stop", "length", "tool_calls", "cancelled"]


class ChosenFunction(Payload):
    name: str


class ToolChoice(Payload):
    type: Literal["function"] = "function"
    function: ChosenFunction


class Request(Payload):
    prompt: str | None = None
    messages: tuple[Message, ...] = Field((), max_length=MAX_MESSAGES)
    id: RequestId | None = None
    system: str | None = None
    conversation: Name | None = None
    max_tokens: int | None = Field(None, ge=1, le=MAX_ANSWER_TOKENS)
    temperature: float = Field(0.7, ge=0, le=100)
    top_p: float = Field(0.95, ge=0, le=1)
    top_k: int = Field(40, ge=0)
    min_p: float = Field(0.0, ge=0, le=1)
    repeat_penalty: float = Field(1.0, ge=0.01, le=100)
    seed: int | None = None
    stop: tuple[Name, ...] = Field((), max_length=MAX_STOPS)
    stream: bool = False
    think: bool = False
    output_schema: dict[str, Any] | None = Field(None, alias="schema")
    tools: tuple[Tool, ...] | None = Field(None, max_length=MAX_TOOLS)
    tool_choice: Literal["auto", "none", "required"] | ToolChoice = "auto"
    reply_to: str | None = None

    @property
    def forces_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def chosen_tool(self) -> str | None:
        return self.tool_choice.function.name if isinstance(self.tool_choice, ToolChoice) else None

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @model_validator(mode="after")
    def _has_one_question(self) -> Self:
        if (self.prompt is None) == (not self.messages):
            raise ValueError("give either `prompt` or `messages`")
        if self.prompt is not None and not self.prompt.strip():
            raise ValueError("the prompt is empty")
        return self


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    shifted_tokens: int = 0  # those of the cached ones that were moved, and so are approximate
    diverged_at: int | None = None  # the first token in which the prompt differs from what was cached
    cache_miss: str | None = None  # why any more than the last token had to be read
    drafted_tokens: int = 0  # those of the completion that needed no step of their own


@dataclass(frozen=True)
class Timing:
    prompt_s: float
    decode_s: float
    prompt_tokens_per_s: float | None
    decode_tokens_per_s: float | None


@dataclass(frozen=True)
class Answer:
    text: str
    reasoning: str
    tool_calls: tuple[ToolCall, ...]
    finish_reason: FinishReason
    rolled: bool
    usage: Usage
    timing: Timing
    energy: Energy | None = None
    estimated_joules: float | None = None
