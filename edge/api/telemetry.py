"""The telemetry message, and what the front ends show of the recent past."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import Literal, Protocol

from edge.api.answer import Timing, Usage
from npu.executor import Mode
from power.control.governor import State
from power.readings import Readings


@dataclass(frozen=True)
class Condition:
    """Something that is wrong, or not ready."""

    state: Literal[
        "stopping",
        "stalled",
        "damaged",
        "loading",
        "broker_unreachable",
        "replies_failing",
        "name_in_use",
        "fallen_back",
    ]
    cause: str


class Telemetry(Readings):
    node: str
    conditions: list[Condition]  # the gravest first
    power_unknown: str | None  # why `power_w` is null
    energy_kwh: float | None
    model: str
    device: str | None
    fallback: bool  # the device or the bundle is not the one that was asked for
    mode: Mode
    governor: State
    max_watts: float | None
    pace: float
    threads: int
    busy: bool
    queue: int
    prompt_tokens_per_s: float | None
    decode_tokens_per_s: float | None
    cache_tokens: int
    context: int | None
    kv_bytes: int
    prefix_cache_bytes: int
    suspended_bytes: int


@dataclass(frozen=True, slots=True)
class Point:
    time: float  # on the monotonic clock: many boards do not know the date
    power_w: float | None
    estimated_power_w: float | None
    temperature_c: float | None
    tokens_per_s: float | None  # generated since the last point


@dataclass(frozen=True, slots=True)
class Result:
    """It holds nothing that the client wrote."""

    time: float
    outcome: str
    usage: Usage | None = None
    timing: Timing | None = None
    joules: float | None = None
    estimated_joules: float | None = None


class TelemetrySource(Protocol):
    answers: Counter[str]  # by finish reason
    tokens: Counter[str]
    history: deque[Point]
    results: deque[Result]

    def read(self) -> Telemetry: ...
