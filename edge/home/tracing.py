"""Describes a house's calls for the trace: by the entities that they reach, and never in the user's words."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from edge.api.messages import FunctionCall
from edge.api.trace import MOST_TRACED, Trace, TracedCall, beyond_limit, short, traced
from edge.home.dialogue import Outcome
from edge.home.guard.openings import described
from edge.home.house import Entity
from edge.home.intents import DURATION, LIVE_CONTEXT, WORDS_OF_SLOT, intent_of
from edge.home.language import Phrases
from edge.home.reach import given, reach_of, steps_of
from edge.home.situation import Situation
from edge.home.steps import SECONDS_OF, Step, action_of

REASON_OF_PHRASE = {
    "not_found": "not_found",
    "cannot": "cannot",
    "unchanged": "unchanged",
    "when": "which_time",
    "how_long": "which_time",
    "which": "which_target",
    "which_item": "which_value",
    "no_reading": "no_reading",
    "out_of_range": "out_of_range",
    "which_value": "which_value",
    "no_media": "no_media",
    "failed_for": "failed",
    "either": "which_target",
}  # those that others end in come later
RESOLVED = ("name", "area", "domain")  # the list of entities has no floors and no device classes
ERROR_CLASS = re.compile(r"(?:[A-Z][a-z]+){0,6}(?:Error|Invalid|Exception|NotFound|NotSupported)")
MATCH_FAILURE = re.compile(r"<MatchFailedReason\.([A-Z_]{1,40}):")


def reason_of(text: str, phrases: Phrases) -> str | None:
    """For one of the daemon's own phrases that declines or asks."""
    for name, reason in REASON_OF_PHRASE.items():
        if re.fullmatch(".*".join(map(re.escape, re.split(r"\{\w+\}", getattr(phrases, name)))), text, re.DOTALL):
            return reason
    return None


def completed(trace: Trace, calls: Sequence[FunctionCall], situation: Situation) -> Trace:
    """With the calls that leave, and the results that have just come back. Failures come first."""
    outcomes = sorted(situation.turn.rounds[-1] if situation.turn.rounds else (), key=lambda each: not _error_of(each))
    results = (replace(_call(each.call, situation), error=_error_of(each)) for each in outcomes[:MOST_TRACED])
    return replace(trace, calls=of_calls(calls, situation), more_calls=beyond_limit(calls), results=tuple(results))


def of_calls(calls: Sequence[FunctionCall], situation: Situation) -> tuple[TracedCall, ...]:
    return tuple(_call(call, situation) for call in calls[:MOST_TRACED])


def of_steps(steps: Sequence[Step], situation: Situation) -> tuple[TracedCall, ...]:
    return tuple(_with_steps(TracedCall(None), [step], situation) for step in steps[:MOST_TRACED])


def _call(call: FunctionCall, situation: Situation) -> TracedCall:
    plain, table = traced(call, situation.conversation.tools), situation.table
    if intent_of(call.name) == LIVE_CONTEXT and given(call):
        return _with_targets(plain, reach_of(call, table).entities, situation)
    steps = steps_of(call, table) or [step for step in described(call, situation) if step.entities]
    return _with_steps(plain, steps, situation) if steps else plain


def _with_steps(call: TracedCall, steps: Sequence[Step], situation: Situation) -> TracedCall:
    values: dict[str, Any] = {}
    for step in steps:
        values |= {step.slot: _shown_value(step, situation)} if step.slot else {}
        values |= {"delay": step.delay} if step.delay else {}
    rest = {name: value for name, value in call.arguments.items() if name not in SECONDS_OF}
    call = replace(call, action=", ".join(dict.fromkeys(step.verb for step in steps)), arguments=rest | values)
    return _with_targets(call, [entity for step in steps for entity in step.entities], situation)


def _with_targets(call: TracedCall, entities: Sequence[Entity], situation: Situation) -> TracedCall:
    """They stand for the arguments that selected them."""
    entities = list(dict.fromkeys(entities))
    targets = tuple(short(situation.house.label(entity)) for entity in entities[:MOST_TRACED])
    arguments = {name: value for name, value in call.arguments.items() if not (targets and name in RESOLVED)}
    return replace(call, targets=targets, more_targets=beyond_limit(entities), arguments=arguments)


def _shown_value(step: Step, situation: Situation) -> Any:
    """A level, a duration, or a word of a fixed list."""
    action = action_of(step, situation.table) or situation.table.level(step.domain)
    is_level = step.slot == DURATION or bool(action and action.unit)
    is_number = isinstance(step.value, int | float) and abs(step.value) < 1e9
    return step.value if (is_level and is_number) or step.value in WORDS_OF_SLOT.get(str(step.slot), ()) else None


def _error_of(outcome: Outcome) -> str | None:
    """Only its class: Home Assistant's text quotes the arguments."""
    if not outcome.is_error:
        return f"{len(failed)} of its targets" if (failed := outcome.names("failed")) else None
    named = (each for each in outcome.fields("error") if isinstance(each, str) and ERROR_CLASS.fullmatch(each))
    cause = MATCH_FAILURE.search(outcome.result)
    return next(named, "an error") + (f" ({cause[1]})" if cause else "")
