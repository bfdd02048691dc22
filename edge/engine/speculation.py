"""Speculative decoding: a drafter proposes the next tokens, so that one step can verify several.

A draft token is kept only if the sampler then draws that very token, so no answer changes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

MAX_DRAFT = 7  # with the token before it, a step that still waits on memory
REMEMBERED_TOKENS = 8192  # of earlier answers
SEPARATOR = chr(0x10FFFF)
# By the length of the match, longest first: how often its next token is right, until this answer shows otherwise.
FIRST_ODDS = {12: 0.9, 8: 0.8, 5: 0.6, 3: 0.3}
LEARNING_RATE = 0.2


class Drafter(Protocol):
    """One sequence's source of draft tokens."""

    def propose(self, most: int, unread: int = 1) -> list[int]:
        """The step that verifies them begins with the sequence's last `unread` tokens."""

    def accept(self, token: int) -> None:
        """Learns the answer's next token, drafted or not."""

    def finish(self) -> None: ...


@dataclass
class EarlierAnswers:
    text: str = ""


class NgramDrafter:
    """Proposes what followed the answer's last tokens where they appeared before.

    It holds tokens as characters, for `rfind`.
    """

    def __init__(self, extra_token_cost: float, prompt: Iterable[int], earlier: EarlierAnswers) -> None:
        self._cost = extra_token_cost
        self._earlier = earlier
        self._text = earlier.text + "".join(map(_character, prompt))
        self._answer_start = len(self._text)
        self._odds = dict(FIRST_ODDS)
        self._matched, self._draft = 0, ""

    def accept(self, token: int) -> None:
        """Every draft is scored, proposed or not. So speculation backs off, and comes back, at no cost."""
        character = _character(token)
        if self._draft:
            self._odds[self._matched] += LEARNING_RATE * ((self._draft[0] == character) - self._odds[self._matched])
        self._text = text = self._text + character
        self._draft = ""
        for length in FIRST_ODDS:
            if (found := text.rfind(text[-length:], 0, -1)) >= 0:
                following = text[found + length : found + length + MAX_DRAFT]
                repeated = following * MAX_DRAFT  # a match that runs into the present is a loop
                self._matched, self._draft = length, repeated[:MAX_DRAFT].partition(SEPARATOR)[0]
                break

    def propose(self, most: int, unread: int = 1) -> list[int]:
        """As many tokens as are each likelier to save a step than their share of one costs."""
        tokens, chance = [], 1.0
        for index, character in enumerate(self._draft[: max(0, most)]):
            chance *= next(odds for length, odds in self._odds.items() if length <= self._matched + index)
            if chance <= self._cost:
                break
            tokens.append(ord(character))
        return tokens

    def finish(self) -> None:
        self._earlier.text = (self._earlier.text + self._text[self._answer_start :] + SEPARATOR)[-REMEMBERED_TOKENS:]


def _character(token: int) -> str:
    return chr(min(token, ord(SEPARATOR)))
