"""A prompt on its way through the executor: what generating and scoring share."""

import time
from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

from edge.api.answer import Timing, Usage
from edge.engine.live_context import Prefill
from edge.engine.rolling import without_turns
from edge.text.prompt import Prompt
from edge.vision.sight import Encoding

Phase = Literal["prefill", "decode"]
Activity = Phase | Literal["suspended"]


class Stopwatch:
    """Books each stretch of time to one activity."""

    def __init__(self) -> None:
        self.seconds: dict[Activity, float] = {"prefill": 0.0, "decode": 0.0, "suspended": 0.0}
        self._activity: Activity = "prefill"
        self._since = time.perf_counter()

    def switch(self, activity: Activity) -> None:
        now = time.perf_counter()
        self.seconds[self._activity] += now - self._since
        self._activity, self._since = activity, now

    def timing(self, usage: Usage) -> Timing:
        seconds = self.seconds
        return Timing(
            prompt_s=round(seconds["prefill"], 4),
            decode_s=round(seconds["decode"], 4),
            prompt_tokens_per_s=_rate(usage.prompt_tokens - usage.cached_tokens, seconds["prefill"]),
            decode_tokens_per_s=_rate(usage.completion_tokens - 1, seconds["decode"]),  # the prefill gives the first
            suspended_s=round(seconds["suspended"], 4),
        )


class Owner(NamedTuple):
    """The request that a sequence works for."""

    stopwatch: Stopwatch
    conversation: str | None = None  # its cached tokens serve no other
    is_continued: bool = False  # the conversation has earlier turns


class Sequence(ABC):
    def __init__(self, prompt: Prompt, owner: Owner) -> None:
        self.prompt = prompt  # without the turns that have left the context
        self.owner = owner
        self.tokens = list(prompt.tokens)  # prompt and answer, as far as they are in the context or still to enter it
        self.first_turn = prompt.turn_messages[0]  # the index of the first message after the system text
        self.prefill: Prefill | None = None
        self.first_prefill = Usage(0, 0, 0)
        self.is_rolled = False
        self.encoding = Encoding()
        self.evaluated = 0  # of `tokens`; a sequence that was suspended without a copy replays that many

    @property
    @abstractmethod
    def phase(self) -> Phase: ...

    @property
    @abstractmethod
    def is_finished(self) -> bool: ...

    @property
    @abstractmethod
    def usage(self) -> Usage: ...

    def drop_turns(self, turns: int) -> int:
        """Returns the number of their tokens."""
        pinned, stop = self.prompt.turn_starts[0], self.prompt.turn_starts[turns]
        if turns:
            self.prompt = without_turns(self.prompt, turns)
            self.drop_tokens(pinned, stop - pinned)
        return stop - pinned

    def drop_tokens(self, keep: int, count: int) -> None:
        del self.tokens[keep : keep + count]
        self.evaluated, self.is_rolled = max(0, self.evaluated - count), True

    def _prompt_usage(self) -> Usage:
        first = self.first_prefill
        tokens = first.prompt_tokens if self.phase == "decode" else self.evaluated
        cached = min(first.cached_tokens, tokens)  # a cancelled prefill may not have reached its moved tokens
        return Usage(
            tokens,
            cached,
            0,
            first.shifted_tokens,
            first.diverged_at,
            first.cache_miss,
            encoded_pictures=len(self.encoding.finished),
        )


def _rate(tokens: int, seconds: float) -> float | None:
    return round(tokens / seconds, 2) if tokens > 0 and seconds else None
