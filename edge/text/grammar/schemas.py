"""JSON schemas, as far as we read them ourselves."""

import json
from typing import Any

import jsonschema
import referencing
from referencing.exceptions import Unresolvable

from edge.text.grammar.lark import Schema


def closed(parameters: Schema) -> Schema:
    """A tool takes an object, and no argument that it does not name unless it says so."""
    is_listed = "properties" in parameters or not parameters.keys() & {"anyOf", "oneOf", "allOf", "$ref"}
    return {"type": "object", **({"additionalProperties": False} if is_listed else {}), **parameters}


def violation(value: Any, schema: Schema) -> str | None:
    """For what no grammar can hold, such as `uniqueItems`. The empty registry fetches no reference."""
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        json.dumps(value, allow_nan=False)
        error = next(kind(schema, registry=referencing.Registry()).iter_errors(value), None)
    except (
        Unresolvable,
        ValueError,
        TypeError,
        AttributeError,
        RecursionError,
        jsonschema.exceptions.UnknownType,
    ) as fault:
        return f"it cannot be checked ({fault!s:.100})"
    return error and f"{error.message:.200}"


def merged(first: Schema, second: Schema) -> Schema:
    """What satisfies both, for the keywords that tools use."""
    both = first | second
    for key in first.keys() & second.keys():
        a, b = first[key], second[key]
        if key == "required":
            both[key] = [*a, *b]
        elif key == "properties":
            both[key] = a | b | {name: {"allOf": [a[name], b[name]]} for name in a.keys() & b.keys()}
        elif key == "enum":
            both[key] = [value for value in a if value in b]
        elif key == "type":
            both[key] = [kind for kind in types_of(first) if kind in types_of(second)]
        elif key.startswith(("min", "max")):
            both[key] = max(a, b) if key.startswith("min") else min(a, b)
    return both


def types_of(schema: Schema) -> list[str]:
    stated = schema.get("type", ["string", "number", "boolean", "null", "array", "object"])
    kinds = [stated] if isinstance(stated, str) else list(stated)
    return [*kinds, "integer"] if "number" in kinds else kinds
