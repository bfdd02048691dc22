"""A sequence whose answer the model writes."""

from collections.abc import Callable
from dataclasses import replace

from edge.api.answer import Answer, FinishReason, Usage
from edge.api.work import Generate
from edge.engine.sampler import Sampler
from edge.engine.sequence import Owner, Phase, Sequence
from edge.engine.speculation.drafter import Drafter
from edge.text.answer import AnswerParser
from edge.text.grammar.constraint import Constraint
from edge.text.prompt import Prompt
from npu.arrays import Flags, Floats


class Generation(Sequence):
    def __init__(
        self,
        work: Generate,
        prompt: Prompt,
        owner: Owner,
        sampler: Sampler,
        constraint: Constraint,
        parser: AnswerParser,
        drafter_for: Callable[[Sequence], Drafter],
        max_tokens: int,
    ) -> None:
        super().__init__(prompt, owner)
        self.work, self.max_tokens = work, max_tokens
        self.sampler, self.constraint, self.parser, self.drafter = sampler, constraint, parser, drafter_for(self)
        self.finish_reason: FinishReason | None = None
        self.generated = 0
        self.decode_steps = 0

    @property
    def phase(self) -> Phase:
        return "decode" if self.generated else "prefill"

    @property
    def is_finished(self) -> bool:
        return self.finish_reason is not None

    @property
    def usage(self) -> Usage:
        drafted = self.generated - self.decode_steps
        return replace(self._prompt_usage(), completion_tokens=self.generated, drafted_tokens=drafted)

    def draft(self, room: int, pending: int) -> list[int]:
        """For a step with room for that many tokens, which begins with the last `pending` ones."""
        most = min(room - pending, self.max_tokens - self.generated - 1)
        return self.drafter.propose(most, pending) if self.generated else []

    def advance(self, logits: Floats, draft: list[int], allowed: Flags | None, has_only_top: bool) -> int:
        """Samples from each row while the draft holds, and adds what the grammar then forces.

        Returns how many draft tokens stay. `allowed` is the first row's mask.
        """
        if not self.generated:
            self.owner.stopwatch.switch("decode")
        self.decode_steps += 1
        accepted, forced = 0, self.constraint.forced()
        while True:
            if forced:
                token = forced.pop(0)
            else:
                mask = self.constraint.allowed() if accepted else allowed
                if has_only_top and mask is not None:  # a grammar has begun, so the last token is run again
                    return accepted - 1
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

    def answer(self) -> Answer:
        """What has been said so far."""
        parser, reason, stopwatch = self.parser, self.finish_reason, self.owner.stopwatch
        stopwatch.switch("prefill")
        return Answer(
            text="" if self.work.only_reasoning else parser.output["text"],
            reasoning=parser.output["reasoning"].rstrip(),
            tool_calls=tuple(parser.calls),
            finish_reason="tool_calls" if parser.calls and reason == "stop" else reason or "cancelled",
            rolled=self.is_rolled,
            usage=self.usage,
            timing=stopwatch.timing(self.usage),
            stop_string=parser.stop_string,
        )

    def _has_reasoned(self) -> bool:
        """Also true of a model that goes straight to its answer."""
        parser = self.parser
        has_begun = parser.section == "call" or any(parser.output.values())
        return parser.section != "reasoning" and has_begun

    def _append(self, token: int) -> None:
        self.tokens.append(token)
        self.generated += 1
        if self.constraint.take(token) or (self.work.only_reasoning and self._has_reasoned()):
            self.finish_reason = "stop"
        elif self.generated == self.max_tokens:
            self.finish_reason = "length"
        if self.is_finished:
            self.parser.finish()
        else:
            self.drafter.accept(token)
