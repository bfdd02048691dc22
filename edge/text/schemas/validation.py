"""Checks a value against a schema, with bounded work."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import jsonschema
from jsonschema import Draft202012Validator, ValidationError

from edge.text.schemas.limits import Deadline, SchemaError
from edge.text.schemas.patterns import matches
from edge.text.schemas.reading import NOTHING, Node, Schema

MAX_NESTED_KEYWORDS = 160  # each takes a few frames of Python's stack
Keyword = Callable[[Any, Any, Any, Node], Iterable[ValidationError] | None]


def violation(value: Any, schema: Schema, deadline: Deadline | None = None) -> str | None:
    """How the value breaks the schema, if it does."""
    _run.set(_Run(schema.definitions, deadline or Deadline()))
    try:
        json.dumps(value, allow_nan=False)
        error = next(_Validator(schema.root).iter_errors(value), None)
    except (ValueError, RecursionError) as fault:
        return f"it cannot be checked ({fault!s:.100})"
    return error and f"{error.message:.200}"


def exact(number: float) -> Fraction:
    """The decimal that was written, not the float nearest to it."""
    return Fraction(repr(number))


@dataclass
class _Run:
    definitions: dict[str, Node]
    deadline: Deadline
    depth: int = 0


_run: ContextVar[_Run] = ContextVar("run")


def _bounded(keyword: Keyword) -> Keyword:
    """Stops at a keyword's first error, at the deadline, and before the stack is full."""

    def check(validator: Any, argument: Any, value: Any, node: Node) -> list[ValidationError]:
        run = _run.get()
        run.deadline.check()
        if run.depth == MAX_NESTED_KEYWORDS:
            raise SchemaError("its references go too deep")
        run.depth += 1
        error = next(iter(keyword(validator, argument, value, node) or ()), None)
        run.depth -= 1
        return [] if error is None else [error]

    return check


def _reference(validator: Any, reference: str, value: Any, node: Node) -> Iterator[ValidationError]:
    yield from validator.descend(value, _run.get().definitions[reference])


def _any_of(validator: Any, options: list[Node], value: Any, node: Node) -> Iterator[ValidationError]:
    if all(next(validator.descend(value, option), None) for option in options):
        yield ValidationError(f"{value!r} is none of the allowed alternatives")


def _multiple_of(validator: Any, step: float, value: Any, node: Node) -> Iterator[ValidationError]:
    if validator.is_type(value, "number") and exact(value) % exact(step):
        yield ValidationError(f"{value} is not a multiple of {step}")


# The library's own versions of the next three match patterns with Python's backtracking `re`.
def _pattern(validator: Any, pattern: str, value: Any, node: Node) -> Iterator[ValidationError]:
    if isinstance(value, str) and not matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Node, value: Any, node: Node) -> Iterator[ValidationError]:
    for pattern, schema in patterns.items() if isinstance(value, dict) else ():
        _run.get().deadline.check()
        for key in (key for key in value if matches(pattern, key)):
            yield from validator.descend(value[key], schema)


def _additional_properties(validator: Any, schema: Node, value: Any, node: Node) -> Iterator[ValidationError]:
    for key in value if isinstance(value, dict) else ():
        _run.get().deadline.check()
        if key in node.get("properties", ()) or any(matches(each, key) for each in node.get("patternProperties", ())):
            continue
        if schema == NOTHING:
            yield ValidationError(f"{key!r} is not expected")
        yield from validator.descend(value[key], schema)


_KEYWORDS: dict[str, Keyword] = {
    **Draft202012Validator.VALIDATORS,
    "$ref": _reference,
    "anyOf": _any_of,
    "multipleOf": _multiple_of,
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
}
_Validator = jsonschema.validators.extend(
    Draft202012Validator, {name: _bounded(keyword) for name, keyword in _KEYWORDS.items()}
)
