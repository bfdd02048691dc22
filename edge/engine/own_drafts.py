"""When to ask a model's own drafter, and for how many tokens. Unlike a look-up, each guess costs time."""

from collections.abc import Callable
from dataclasses import dataclass

from edge.engine.speculation import MAX_DRAFT, Drafter
from npu.arrays import Floats
from npu.executor import Executor

FIRST_ODDS = 0.5  # that a guess is right, until some have been scored
LEARNING_RATE = 1 / 16
PROBING_SHARE = 0.005  # of the time, for wrong guesses of a drafter that is being watched but not used
CHECKPOINT_COST = 0.05  # copying recurrent state before a draft

Guess = Callable[[int, Callable[[Floats], int | None]], None]  # as `OwnDrafter.guess`


@dataclass(frozen=True)
class DraftCosts:
    """Each as a share of a step of one token."""

    guess: float
    extra_token: float
    checkpoint: float | None = None  # None: rejected tokens can simply be cut off

    def speed(self, odds: float, count: int) -> float:
        """Of decoding with drafts of `count` tokens, each right with those odds, against decoding without."""
        tokens = sum(odds**index for index in range(count + 1))
        time = 1 + count * (self.guess + self.extra_token)
        if count and self.checkpoint is not None:
            # After a rejection, a step without a draft evaluates the accepted tokens again.
            rejections = [odds**accepted * (1 - odds) for accepted in range(count)]
            tokens += sum(rejections)
            time += self.checkpoint
            time += sum(chance * (1 + (1 + accepted) * self.extra_token) for accepted, chance in enumerate(rejections))
        return tokens / time

    def best_count(self, odds: float, most: int = MAX_DRAFT) -> int:
        count = 0
        while count < most and self.speed(odds, count + 1) > self.speed(odds, count):
            count += 1
        return count

    def break_even(self) -> float | None:
        """The least odds at which drafting pays, if any do."""
        return next((percent / 100 for percent in range(101) if self.best_count(percent / 100)), None)


@dataclass
class TrackRecord:
    """How well a model's drafter has guessed. It outlives a request, so that short answers need not each find out."""

    costs: DraftCosts
    odds: float = FIRST_ODDS
    credit: float = 0.0  # steps' worth of time that probing may spend

    @classmethod
    def of(cls, executor: Executor) -> "TrackRecord | None":
        """None if there is no drafter, or none that could ever pay."""
        if executor.drafter is None:
            return None
        checkpoint = None if executor.cache.rollback else CHECKPOINT_COST
        costs = DraftCosts(executor.drafter.guess_cost, executor.extra_token_cost, checkpoint)
        return None if costs.break_even() is None else cls(costs)

    def score(self, is_right: bool) -> None:
        self.odds += LEARNING_RATE * (is_right - self.odds)
        self.credit = self.credit if is_right else 0.0


class ModelDrafter:
    """Proposes what a free drafter offers, and otherwise the guesses of the model's own.

    While guesses do not pay, it only probes: now and then it makes one, and scores it without proposing it.
    """

    def __init__(self, free: Drafter, guess: Guess, record: TrackRecord) -> None:
        self._free, self._guess, self._record = free, guess, record
        self._last = 0
        self._unscored: list[int] = []

    def propose(self, most: int, unread: int = 1) -> list[int]:
        record = self._record
        if (offered := self._free.propose(most, unread)) or most < 1 or unread > 1:
            return offered  # a guess needs the hidden state of the token before the last
        count = record.costs.best_count(record.odds, most)
        if count or record.credit >= record.costs.guess:
            self._unscored = self._guesses(max(1, count))
        return self._unscored[:count]

    def accept(self, token: int) -> None:
        self._free.accept(token)
        self._last = token
        self._record.credit += PROBING_SHARE
        if self._unscored:
            self._record.score(is_right := self._unscored.pop(0) == token)
            self._unscored = self._unscored if is_right else []

    def finish(self) -> None:
        self._free.finish()

    def _guesses(self, count: int) -> list[int]:
        tokens: list[int] = []

        def choose(logits: Floats) -> int | None:
            tokens.append(int(logits.argmax()))
            return tokens[-1] if len(tokens) < count else None

        self._guess(self._last, choose)
        return tokens
