"""All that belongs to one request while it is answered."""

import itertools
import time
from dataclasses import dataclass, field
from typing import Literal

from edge.api.answer import Answer, FinishReason, Timing, Usage
from edge.api.messages import FunctionCall, ToolCall
from edge.api.request import Request
from edge.engine.conversations import Conversation
from edge.engine.live_context import Prefill
from edge.engine.rolling import without_turns
from edge.engine.sampler import Sampler
from edge.engine.speculation import Drafter
from edge.engine.weighing import Weighing
from edge.home.hold import Hold
from edge.text.answer import AnswerParser
from edge.text.grammar.constraint import Constraint
from edge.text.prompt import Prompt
from npu.arrays import Flags, Floats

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


@dataclass(eq=False)
class Sequence:
    request: Request
    conversation: Conversation  # with the request's messages
    prompt: Prompt  # without the turns that have left the context
    sampler: Sampler
    constraint: Constraint
    parser: AnswerParser
    drafter: Drafter
    max_tokens: int
    stopwatch: Stopwatch
    tokens: list[int] = field(init=False)  # prompt and answer, as far as they are in the context or still to enter it
    first_turn: int = field(init=False)  # the index of the conversation's first message after the system text
    hold: Hold | None = None  # of a request for a house
    weighing: Weighing | None = None  # it comes between the prefill and the answer
    prefill: Prefill | None = None
    usage: Usage = field(default_factory=lambda: Usage(0, 0, 0))  # of its first prefill
    finish_reason: FinishReason | None = None
    is_rolled: bool = False
    evaluated: int = 0  # of `tokens`; a sequence that was suspended without a copy replays that many
    generated: int = 0
    decode_steps: int = 0

    def __post_init__(self) -> None:
        self.tokens, self.first_turn = list(self.prompt.tokens), self.prompt.turn_messages[0]

    @property
    def phase(self) -> Phase:
        return "decode" if self.generated or (self.weighing and self.weighing.evaluated) else "prefill"

    @property
    def is_undecided(self) -> bool:
        return self.weighing is not None and self.weighing.decision is None

    @property
    def is_finished(self) -> bool:
        return self.finish_reason is not None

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

    def draft(self, room: int, unread: int) -> list[int]:
        """For a step with room for that many tokens, which begins with the last `unread` ones."""
        most = min(room - unread, self.max_tokens - self.generated - 1)
        return self.drafter.propose(most, unread) if self.generated else []

    def advance(self, logits: Floats, draft: list[int], allowed: Flags | None = None) -> int:
        """Samples from each row while the draft holds, and adds what the grammar then forces.

        Returns how many draft tokens were accepted. Without a draft, `allowed` may give the mask that is known already.
        """
        if not self.generated:
            self.stopwatch.switch("decode")
        self.decode_steps += 1
        accepted, forced = 0, self.constraint.forced()
        while True:
            if forced:
                token = forced.pop(0)
            else:
                mask = self.constraint.allowed() if allowed is None else allowed
                token = self.sampler.sample(logits[accepted], self.tokens, mask)
            self._append(token)
            forced = [] if self.is_finished else forced or self.constraint.forced()
            if self.is_finished or draft[accepted : accepted + 1] != [token]:
                break
            accepted += 1
        while forced:
            self._append(forced.pop(0))
            forced = [] if self.is_finished else forced or self.constraint.forced()
        return accepted

    def say(self, tokens: list[int]) -> None:
        """Ends with an answer that the weighing wrote."""
        for token in itertools.takewhile(lambda _: not self.is_finished, tokens):
            self._append(token)
        if not self.is_finished:
            self.finish_reason = "stop"
            self.parser.finish()

    def call(self, calls: tuple[FunctionCall, ...], token_count: int) -> None:
        """Ends with calls that the weighing chose."""
        self.parser.calls += [ToolCall(id=f"call_{at}", function=call) for at, call in enumerate(calls)]
        self.generated, self.finish_reason = token_count, "stop"

    def answer(self) -> Answer:
        """What has been said so far."""
        self.stopwatch.switch("suspended")
        seconds, parser, reason, first = self.stopwatch.seconds, self.parser, self.finish_reason, self.usage
        prompt_tokens = first.prompt_tokens if self.generated else self.evaluated
        cached = min(first.cached_tokens, prompt_tokens)  # a cancelled prefill may not have reached its moved tokens
        drafted = self.generated - self.decode_steps
        return Answer(
            text=parser.output["text"],
            reasoning=parser.output["reasoning"].rstrip(),
            tool_calls=tuple(parser.calls),
            finish_reason="tool_calls" if parser.calls and reason == "stop" else reason or "cancelled",
            rolled=self.is_rolled,
            usage=Usage(
                prompt_tokens,
                cached,
                self.generated,
                first.shifted_tokens,
                first.diverged_at,
                first.cache_miss,
                drafted,
                self.weighing.evaluated if self.weighing else 0,
            ),
            timing=Timing(
                prompt_s=round(seconds["prefill"], 4),
                decode_s=round(seconds["decode"], 4),
                prompt_tokens_per_s=_rate(prompt_tokens - cached, seconds["prefill"]),
                decode_tokens_per_s=_rate(self.generated - 1, seconds["decode"]),  # the first comes with the prefill
                suspended_s=round(seconds["suspended"], 4),
            ),
        )

    def _append(self, token: int) -> None:
        self.tokens.append(token)
        self.generated += 1
        if self.constraint.take(token):
            self.finish_reason = "stop"
        elif self.generated == self.max_tokens:
            self.finish_reason = "length"
        if self.is_finished:
            self.parser.finish()
        else:
            self.drafter.accept(token)


def _rate(tokens: int, seconds: float) -> float | None:
    return round(tokens / seconds, 2) if tokens > 0 else None
