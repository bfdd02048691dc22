"""Drafts that cost nothing to make: what followed the answer's last tokens where they appeared before."""

from collections.abc import Iterable
from dataclasses import dataclass

from edge.engine.speculation.costs import StepCosts
from edge.engine.speculation.drafter import MAX_DRAFT

REMEMBERED_TOKENS = 8192  # of earlier answers
SEPARATOR = chr(0x10FFFF)
# By the length of the match, longest first: how often its next token is right, until this answer shows otherwise.
FIRST_RATES = {12: 0.9, 8: 0.8, 5: 0.6, 3: 0.3}
LEARNING_RATE = 0.2
LEAST_CHANCE = 0.15  # timings are noisy, and further tokens never quite free


@dataclass
class EarlierAnswers:
    text: str = ""


class NgramDrafter:
    """It holds tokens as characters, for `rfind`."""

    def __init__(self, steps: StepCosts, prompt: Iterable[int], earlier: EarlierAnswers) -> None:
        self.speed = 1.0  # that the last proposal promised, against a step without it
        self._steps = steps
        self._earlier = earlier
        self._text = earlier.text + "".join(map(_character, prompt))
        self._answer_start = len(self._text)
        self._rates = dict(FIRST_RATES)
        self._matched, self._draft = 0, ""

    def accept(self, token: int) -> None:
        """Every draft is scored, proposed or not. So speculation backs off, and comes back, at no cost."""
        character = _character(token)
        if self._draft:
            self._rates[self._matched] += LEARNING_RATE * ((self._draft[0] == character) - self._rates[self._matched])
        self._text = text = self._text + character
        self._draft = ""
        for length in FIRST_RATES:
            if (found := text.rfind(text[-length:], 0, -1)) >= 0:
                following = text[found + length : found + length + MAX_DRAFT]
                repeated = following * MAX_DRAFT  # a match that runs into the present is a loop
                self._matched, self._draft = length, repeated[:MAX_DRAFT].partition(SEPARATOR)[0]
                break

    def propose(self, most: int, pending: int = 1) -> list[int]:
        """As many tokens as promise to save the most time."""
        count, best, chance, expected = 0, 0.0, 1.0, 0.0
        for index in range(min(most, len(self._draft))):
            chance *= next(rate for length, rate in self._rates.items() if length <= self._matched + index)
            expected += chance
            cost = self._steps.of(pending + index + 1) - self._steps.of(pending)
            if chance > LEAST_CHANCE and expected - cost > best:
                count, best, self.speed = index + 1, expected - cost, (1 + expected) / (1 + cost)
        return list(map(ord, self._draft[:count]))

    def finish(self) -> None:
        self._earlier.text = (self._earlier.text + self._text[self._answer_start :] + SEPARATOR)[-REMEMBERED_TOKENS:]


def _character(token: int) -> str:
    return chr(min(token, ord(SEPARATOR)))
