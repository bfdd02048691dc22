"""How a request came to its answer. It goes into the log and the telemetry, so it holds none of the words said.

All its text is the daemon's own, or is taken from the request's tools and its list of entities.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from edge.api.messages import FunctionCall, Tool

Decider = Literal["matcher", "model", "guard"]
MOST_TRACED = 8  # calls of one kind, and targets of one call
MAX_NAME_CHARACTERS = 100
UNKNOWN_TOOL = "(a tool that was not offered)"

DONE = {
    "matched": "The sentence is one of Home Assistant's own.",
    "scheduled": "It is a command that was scheduled earlier.",
    "confirmed": "The user said yes to the question before.",
    "refused": "The user said no to the question before.",
    "interpreted": "The model chose among the house's devices and actions.",
    "written": "The model wrote the answer freely, on the client's prompt.",
    "talk": "The model took it for talk or a question, and not for a command.",
    "reads_first": "A present value is needed first.",
    "reported": "The reply tells how the calls went.",
}
ASKED = {
    "way_in": "It may open a way into the house, and was not said in so many words.",
    "always_confirms": "It may open a way in, and `home_confirm` is always.",
    "unsure": "The model is not sure that this was meant.",
    "other_reading": "The call failed, and the model has another reading.",
    "which_target": "More than one device fits.",
    "which_value": "No value was understood.",
    "which_time": "A time was said or is needed, and was not understood.",
    "out_of_range": "The value is outside the device's range.",
    "no_reading": "The device's present value cannot be read.",
}
DECLINED = {
    "not_found": "No exposed entity fits. Expose the device to Assist, or give it an alias.",
    "cannot": "None of the tools offered can do that to the device.",
    "no_media": "The search found nothing to play.",
    "failed": "A call that it needs has failed.",
    "unchanged": "It was read as a wish to leave things as they are.",
}
REASONS = DONE | ASKED | DECLINED


@dataclass(frozen=True)
class TracedCall:
    tool: str | None  # None for a step that has no call yet
    action: str | None = None  # what it does to its targets: `HassTurnOff` unlocks a lock
    targets: tuple[str, ...] = ()
    more_targets: int = 0
    arguments: dict[str, Any] = field(default_factory=dict)  # None stands for a value that is withheld
    error: str | None = None  # its kind, such as "MatchFailedError (NAME)"

    def __str__(self) -> str:
        targets = [*map(repr, self.targets), *[f"{self.more_targets} more"] * bool(self.more_targets)]
        arguments = [f"{name}={'…' if value is None else json.dumps(value)}" for name, value in self.arguments.items()]
        parts = (self.tool, self.action, ", ".join(targets), *arguments, self.error and f"failed: {self.error}")
        return " ".join(filter(None, parts))


@dataclass(frozen=True)
class Trace:
    decided_by: Decider | None = "model"  # None where nothing was left to decide
    reason: str | None = None  # a key of REASONS
    calls: tuple[TracedCall, ...] = ()  # that the answer makes
    more_calls: int = 0
    held: tuple[TracedCall, ...] = ()  # that wait for a yes
    results: tuple[TracedCall, ...] = ()  # the calls whose results the request brought

    def __str__(self) -> str:
        lists = {"results of": self.results, "calls": self.calls, "holds": self.held}
        reason = f" ({self.reason})" if self.reason else ""
        parts = [f"decided by the {self.decided_by}{reason}" if self.decided_by else self.reason]
        parts += (f"{name} {' + '.join(map(str, calls))}" for name, calls in lists.items() if calls)
        return "; ".join(filter(None, [*parts, f"{self.more_calls} more calls" * bool(self.more_calls)]))


def trace_of(calls: Sequence[FunctionCall], tools: Sequence[Tool]) -> Trace:
    """For an answer that the model wrote by itself."""
    return Trace(calls=tuple(traced(call, tools) for call in calls[:MOST_TRACED]), more_calls=beyond_limit(calls))


def traced(call: FunctionCall, tools: Sequence[Tool]) -> TracedCall:
    """Of the arguments that the tool declares, only a truth value or a listed one shows. A number may be a PIN."""
    function = next((tool.function for tool in tools if tool.function.name == call.name), None)
    if not function:
        return TracedCall(UNKNOWN_TOOL)
    declared = function.parameters.get("properties")
    slots = declared if isinstance(declared, dict) else {}
    names = [name for name in call.arguments if name in slots][:MOST_TRACED]
    arguments = {short(name): _if_listed(call.arguments[name], slots[name]) for name in names}
    return TracedCall(short(call.name), arguments=arguments)


def beyond_limit(items: Sequence[object]) -> int:
    return max(0, len(items) - MOST_TRACED)


def short(name: str) -> str:
    """On one line, so that it cannot pass for a line of the log."""
    return "".join(c if c.isprintable() else " " for c in name[:MAX_NAME_CHARACTERS])


def _if_listed(value: Any, schema: Any) -> Any:
    listed = schema.get("enum") if isinstance(schema, dict) else None
    if isinstance(value, str | int) and isinstance(listed, list) and value in listed:
        return short(value) if isinstance(value, str) else value
    return value if isinstance(value, bool) else None
