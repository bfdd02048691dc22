"""The line that the model is writing, and the choice of its next part."""

import math
from collections.abc import Mapping
from typing import TypeVar

from edge.api.work import Complete, Logprobs, Preamble, Score, Working
from edge.home.interpreter.hints import TRUSTED

LEAST_SHARE = 0.01  # a less likely branch is not followed
FREE_TEXT_TOKENS = 96
FADING = 8  # at a probability of 0.6 hints keep 98% of their weight, at 0.9 about half, and at 0.99 a twelfth

Option = TypeVar("Option")
Bonuses = Mapping[str, float]


class Asks(Exception):
    """The request cannot be done as it stands, and this is the reply."""


class Line:
    def __init__(self, preamble: Preamble) -> None:
        self.text = ""
        self.logprob = 0.0  # of its targets and verbs
        self._preamble = preamble

    def hint_weight(self, best: float) -> float:
        """Hints fade as the model grows sure, so that they hold no strong model back."""
        return max(0.0, 1 - math.exp(FADING * (self.logprob + best)))

    def score(self, bonuses: Bonuses, after: str = "") -> Working[Logprobs]:
        """`after` is text that is not yet part of the line."""
        scores: Logprobs = (yield Score(self._preamble, self.text + after, bonuses, LEAST_SHARE)) if bonuses else {}
        return scores

    def best(self, bonuses: Bonuses, after: str = "", logprob: float = 0) -> Working[tuple[str, float]]:
        """The continuation with its log-probability; empty if none fits the context. `logprob` is that of `after`."""
        scores = yield from self.score(bonuses, after)
        weight = self.hint_weight(logprob + max(scores.values(), default=0))
        return max(scores.items(), key=lambda each: each[1] + weight * bonuses[each[0]], default=("", -math.inf))

    def choose(self, options: Mapping[str, Option], bonuses: Bonuses, question: str) -> Working[Option]:
        """Adds a value. One that the user did not say, and that the model is unsure of, leads to the question."""
        best, logprob = yield from self.best(bonuses)
        if not best or (bonuses[best] <= 0 and logprob < math.log(TRUSTED)):
            raise Asks(question)
        self.text += best
        return options[best]

    def complete(self, stops: str, after: str = "") -> Working[tuple[str, float]]:
        found: Logprobs = yield Complete(self._preamble, self.text + after, FREE_TEXT_TOKENS, stops)
        return next(iter(found.items()), ("", -math.inf))
