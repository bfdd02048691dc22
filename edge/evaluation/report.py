"""Sums up the verdicts, the seconds and the joules."""

import statistics
from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel

from edge.evaluation.playing import TurnResult


class Counts(BaseModel):
    commands: int
    right: int
    wrong: int
    refused: int
    idle: int
    errors: int  # these count as idle too
    asked: int
    confirmed: int

    @classmethod
    def of(cls, results: Sequence[TurnResult]) -> "Counts":
        verdicts = Counter(result.verdict for result in results)
        return cls(
            commands=len(results),
            right=verdicts["right"],
            wrong=verdicts["wrong"],
            refused=verdicts["refused"],
            idle=verdicts["idle"],
            errors=sum(result.error is not None for result in results),
            asked=sum(result.asked for result in results),
            confirmed=sum(result.confirmed for result in results),
        )


class Report(Counts):
    kinds: dict[str, Counts]
    by_model: Counts  # the others needed only the matcher
    first_command_s: float
    command_s: float | None
    command_joules: float | None
    results: list[TurnResult]


def summarise(results: Sequence[TurnResult]) -> Report:
    """Seconds and joules are medians. A house's first command for the model is set apart."""
    warm, kinds = [each for each in results if not each.is_first], dict.fromkeys(each.kind for each in results)
    return Report(
        **Counts.of(results).model_dump(),
        kinds={kind: Counts.of([each for each in results if each.kind == kind]) for kind in kinds if kind},
        by_model=Counts.of([each for each in results if each.used_model]),
        first_command_s=_median([result.seconds for result in results if result.is_first]) or 0,
        command_s=_median([result.seconds for result in warm]),
        command_joules=_median([result.joules for result in warm if result.joules is not None]),
        results=list(results),
    )


def _median(values: Sequence[float]) -> float | None:
    return round(statistics.median(values), 3) if values else None
