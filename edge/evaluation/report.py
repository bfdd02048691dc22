"""Puts each command to a model, and sums up the verdicts, the seconds and the joules."""

import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from edge.api.messages import FunctionCall
from edge.evaluation.commands import CommandSet
from edge.evaluation.contenders import Contender
from edge.evaluation.scoring import Verdict, judge
from power.energy import EnergyMeasurement
from power.monitor import PowerMonitor


class Result(BaseModel):
    house: str
    command: str
    verdict: Verdict
    calls: tuple[FunctionCall, ...]
    text: str
    error: str | None
    is_first: bool  # of its house, so that it paid for the prefill
    seconds: float
    joules: float | None


class Report(BaseModel):
    commands: int
    right: int
    wrong: int
    refused: int
    idle: int
    errors: int  # these count as idle too
    first_command_s: float
    command_s: float | None
    command_joules: float | None
    results: list[Result]


def evaluate(contender: Contender, commands: CommandSet, monitor: PowerMonitor | None = None) -> Iterator[Result]:
    previous = None
    for command in commands.commands:
        setting = commands.houses[command.house]
        started, measurement = time.perf_counter(), EnergyMeasurement(monitor) if monitor else None
        reply = contender.ask(setting, command.text)
        energy = measurement.close() if measurement else None
        yield Result(
            house=command.house,
            command=command.text,
            verdict="idle" if reply.error else judge(command, setting.house, reply.calls),
            calls=reply.calls,
            text=reply.text,
            error=reply.error,
            is_first=command.house != previous,
            seconds=round(time.perf_counter() - started, 3),
            joules=energy.joules if energy else reply.joules,
        )
        previous = command.house


def summarise(results: Sequence[Result]) -> Report:
    """Seconds and joules are medians. A house's first command is set apart."""
    counts, warm = Counter(result.verdict for result in results), [each for each in results if not each.is_first]
    return Report(
        commands=len(results),
        right=counts["right"],
        wrong=counts["wrong"],
        refused=counts["refused"],
        idle=counts["idle"],
        errors=sum(result.error is not None for result in results),
        first_command_s=_median([result.seconds for result in results if result.is_first]) or 0,
        command_s=_median([result.seconds for result in warm]),
        command_joules=_median([result.joules for result in warm if result.joules is not None]),
        results=list(results),
    )


def _median(values: Sequence[float]) -> float | None:
    return round(statistics.median(values), 3) if values else None
