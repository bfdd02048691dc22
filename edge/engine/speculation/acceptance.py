"""How often a drafting model is right, what it costs, and so how many tokens to ask of it."""

from bisect import bisect
from collections import deque
from collections.abc import Sequence
from itertools import accumulate
from statistics import median_low

from edge.engine.speculation.costs import StepCosts
from edge.engine.speculation.drafter import MAX_DRAFT

FIRST_RATE, FIRST_WEIGHT = 0.5, 3  # what is assumed, and how many scored drafts it counts for
MEMORY = 32  # drafts
CONFIDENCE_EDGES = (0.2, 0.35, 0.5, 0.7, 0.9)  # of the drafter's own probability for its token
TIMED_DRAFTS = 15
# In steps of one token. Drafting may lose the first credit and the allowance, and otherwise only what it has saved.
FIRST_CREDIT, ALLOWANCE, MOST_CREDIT = 1.5, 0.01, 256.0
PROBING_ALLOWANCE = 0.005  # the part of it that goes to watching a drafter which does not pay


class _Rate:
    def __init__(self, first: float) -> None:
        self.value, self._weight = first, FIRST_WEIGHT

    def score(self, is_right: bool) -> None:
        self._weight = min(MEMORY, self._weight + 1)
        self.value += (is_right - self.value) / self._weight


class AcceptanceStats:
    """It outlives a request, so that short answers need not each find out."""

    def __init__(self, steps: StepCosts) -> None:
        self.steps = steps
        self.draft_cost = 0.0  # of one token, in steps
        self.credit, self.probing_credit = FIRST_CREDIT, 0.0
        self._overall = _Rate(FIRST_RATE)
        self._by_confidence = [_Rate(edge) for edge in (*CONFIDENCE_EDGES, 1.0)]
        self._draft_costs: deque[float] = deque(maxlen=TIMED_DRAFTS)

    @property
    def acceptance_rate(self) -> float:
        return self._overall.value

    def chance(self, confidence: float) -> float:
        return self._by_confidence[bisect(CONFIDENCE_EDGES, confidence)].value

    def score(self, confidence: float, is_right: bool) -> None:
        self._overall.score(is_right)
        self._by_confidence[bisect(CONFIDENCE_EDGES, confidence)].score(is_right)

    def time_draft(self, cost: float) -> None:
        self._draft_costs.append(cost)
        self.draft_cost = median_low(self._draft_costs)

    def earn(self, steps: float) -> None:
        self.credit = min(MOST_CREDIT, self.credit + steps)

    def speed(self, rate: float, most: int = MAX_DRAFT) -> float:
        """Against decoding without drafts, with the best number of them in each round."""
        return max(
            sum(rate**index for index in range(count + 1)) / (count * self.draft_cost + self.steps.of(1 + count))
            for count in range(most + 1)
        )

    def break_even(self) -> float | None:
        """The least acceptance rate at which drafting pays, if any does."""
        return next((percent / 100 for percent in range(101) if self.speed(percent / 100) > 1), None)

    def is_worth_more(self, chances: Sequence[float], most: int, speed: float) -> bool:
        """Whether further drafts would bring tokens faster than `speed`. A chance is that of all up to its draft."""
        have, rate = len(chances), self.acceptance_rate
        tokens = accumulate(chances[-1] * rate**more for more in range(1, most - have + 1))
        return any(
            gain > speed * (more * self.draft_cost + self.steps.of(1 + have + more) - self.steps.of(1 + have))
            for more, gain in enumerate(tokens, 1)
        )
