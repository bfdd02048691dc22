"""The answer to a request, and the pieces in which it is streamed."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from edge.api.messages import ToolCall
from edge.api.trace import Trace
from power.energy import Energy

Channel = Literal["text", "reasoning"]
FinishReason = Literal["stop", "length", "tool_calls", "cancelled"]


class Piece(NamedTuple):
    channel: Channel
    text: str


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    shifted_tokens: int = 0  # those of the cached ones that were moved, and so are approximate
    diverged_at: int | None = None  # the first token in which the prompt differs from what was cached
    cache_miss: str | None = None  # why any more than the last token had to be evaluated
    drafted_tokens: int = 0  # those of the completion that needed no step of their own
    weighed_tokens: int = 0  # evaluated and rolled back, to score continuations
    encoded_pictures: int = 0  # those that were not found in a cache

    def __add__(self, later: "Usage") -> "Usage":
        miss = later if later.cache_miss else self
        return Usage(
            self.prompt_tokens + later.prompt_tokens,
            self.cached_tokens + later.cached_tokens,
            self.completion_tokens + later.completion_tokens,
            self.shifted_tokens + later.shifted_tokens,
            miss.diverged_at,
            miss.cache_miss,
            self.drafted_tokens + later.drafted_tokens,
            self.weighed_tokens + later.weighed_tokens,
            self.encoded_pictures + later.encoded_pictures,
        )


@dataclass(frozen=True)
class Timing:
    prompt_s: float
    decode_s: float
    prompt_tokens_per_s: float | None
    decode_tokens_per_s: float | None
    suspended_s: float = 0.0  # while other requests ran; no part of the times above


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
    stop_string: str | None = None  # the one of the request's that ended it
    trace: Trace | None = None
