"""From a prompt's logits to the end of the answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from edge.api.answer import FinishReason
from edge.engine.context import RollingContext
from edge.engine.drafting import Drafter
from edge.engine.sampler import PENALISED_TOKENS, Sampler
from edge.text.grammar.constraint import Constraint
from npu.arrays import Floats


class Outcome(NamedTuple):
    reason: FinishReason
    tokens: int
    drafted: int  # or forced: they needed no step of their own


@dataclass(frozen=True)
class Generation:
    """A step runs one token and those that are likely to follow, or that the grammar forces."""

    context: RollingContext
    sampler: Sampler
    constraint: Constraint
    drafter: Drafter
    limit: int

    def run(self, logits: Floats, is_cancelled: Callable[[], bool], on_token: Callable[[], None]) -> Outcome:
        context, constraint = self.context, self.constraint
        self.drafter.begin(context.tokens)
        rows, forced = list(logits), constraint.forced()
        count = drafted = ahead = 0  # the cache's last `ahead` tokens are not yet part of the answer
        while True:
            verified = len(context.tokens) - ahead
            history = context.tokens[max(0, verified - PENALISED_TOKENS) : verified]
            token = forced.pop(0) if forced else self.sampler.sample(rows[-1 - ahead], history, constraint.allowed())
            count += 1
            on_token()
            reason: FinishReason | None = (
                "stop" if constraint.take(token) else "length" if count == self.limit else None
            )
            if reason or is_cancelled():
                context.take_back(ahead)
                self.drafter.finish()
                return Outcome(reason or "cancelled", count, drafted)
            self.drafter.add(token)
            forced = forced or constraint.forced()
            if ahead and token == context.tokens[verified]:
                ahead, drafted = ahead - 1, drafted + 1
                continue
            context.take_back(ahead)
            room = self.limit - count - 1
            ahead, rows = context.append(token, forced[:room] or self.drafter.draft(room), is_certain=bool(forced))
