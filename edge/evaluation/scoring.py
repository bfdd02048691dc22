"""Judges what was done to a house against what a turn accepts."""

import json
import re
from collections.abc import Collection
from typing import Literal

from edge.evaluation.commands import RANGE, Effect, ScoredTurn

# Idle: nothing was done where something should be, or a question got no true answer.
# Refused: Home Assistant would find no such target.
Verdict = Literal["right", "wrong", "refused", "idle"]


def judge(turn: ScoredTurn, done: Collection[Effect], is_refused: bool = False, reply: str = "") -> Verdict:
    if is_refused:
        return "refused"
    if any(_are_alike(wanted, done) for wanted in turn.accepted) and re.search(turn.say, reply, re.IGNORECASE):
        return "right"
    return "wrong" if done else "idle"


def _are_alike(wanted: Collection[Effect], done: Collection[Effect]) -> bool:
    has_all = all(any(_is_like(one, other) for other in done) for one in wanted)
    return has_all and all(any(_is_like(one, other) for one in wanted) for other in done)


def _is_like(wanted: Effect, done: Effect) -> bool:
    values, given = json.loads(wanted[2]), json.loads(done[2])
    return wanted[:2] == done[:2] and values.keys() == given.keys() and all(_fits(values[k], given[k]) for k in values)


def _fits(wanted: str, value: str) -> bool:
    if wanted.startswith("~"):
        return bool(re.search(wanted[1:], value, re.IGNORECASE))
    if (limits := RANGE.fullmatch(wanted)) and re.fullmatch(r"-?\d+(\.\d+)?", value):
        return float(limits[1]) <= float(value) <= float(limits[2])
    return wanted == value
