"""The telemetry message, and what the front ends show of the recent past."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import Literal, Protocol

from edge.api.answer import Timing, Usage
from edge.api.trace import Trace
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
        "change_failed",
        "hot",
        "meter_failing",
    ]
    cause: str


@dataclass(frozen=True, slots=True)
class Result:
    """What became of a request. It holds none of the words said."""

    time: float
    outcome: str  # a finish reason, an error's code, "left", "unauthorized" or "forbidden"
    usage: Usage | None = None
    timing: Timing | None = None
    joules: float | None = None
    estimated_joules: float | None = None
    number: int = 0  # since the daemon started
    count: int = 1  # of equal refusals
    waited_s: float | None = None  # in the queue
    total_s: float | None = None  # from its arrival
    trace: Trace | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Words:
    """What was said in a request. Only the status page gets it, and only with `show_words`."""

    said: str = ""
    results: tuple[str, ...] = ()
    answer: str = ""
    calls: tuple[str, ...] = ()
    error: str = ""
    conversation: str | None = None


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
    requests: tuple[Result, ...] = ()  # over MQTT, those that have ended since the last message


@dataclass(frozen=True, slots=True)
class Point:
    time: float  # on the monotonic clock: many boards do not know the date
    power_w: float | None
    estimated_power_w: float | None
    temperature_c: float | None
    tokens_per_s: float | None  # generated since the last point


class TelemetrySource(Protocol):
    answers: Counter[str]  # by finish reason
    tokens: Counter[str]
    history: deque[Point]

    def read(self) -> Telemetry: ...
