"""Rewrites a tool's parameters into the few keywords that Gemma 4's template shows to the model."""

import itertools
from typing import Any

from edge.text.dialects.dialect import as_json
from edge.text.schemas.limits import Deadline, SchemaError
from edge.text.schemas.reading import COMBINING, Node, Schema, read_schema
from edge.text.schemas.shapes import TYPE_OF_CLASS

SKIPPED_KEYS = ("description", "type", "properties", "required", "nullable")  # the template takes them for keywords
KEY_DISGUISE = "\ufdd0"  # a noncharacter, which gets such a key past the template and is then taken out
MAX_INLINED = 64  # references in one tool


def declaration(function: dict[str, Any], deadline: Deadline) -> dict[str, Any]:
    if not function["parameters"]:
        return function
    try:
        schema = read_schema(function["parameters"], deadline)
        parameters = _Flattener(schema, deadline).flat(schema.root, frozenset())
    except (SchemaError, RecursionError):
        parameters = {}
    return function | {"parameters": parameters | {"type": "object"}}


class _Flattener:
    def __init__(self, schema: Schema, deadline: Deadline) -> None:
        self._definitions = schema.definitions
        self._deadline = deadline
        self._inlined = itertools.count()

    def flat(self, node: Node, open_references: frozenset[str]) -> Node:
        self._deadline.check()
        parts = [self.flat(each, open_references) for each in node.get("allOf", ())]
        if (reference := node.get("$ref")) and reference not in open_references and next(self._inlined) < MAX_INLINED:
            parts.append(self.flat(self._definitions[reference], open_references | {reference}))
        options = [self.flat(each, open_references) for each in (*node.get("anyOf", ()), *node.get("oneOf", ()))]
        parts.append(_either(options) if options else {})
        flat: Node = {}
        for part in (*parts, self._own(node, open_references)):
            flat = _both(flat, part)
        if flat.get("type") == "object":
            flat.setdefault("properties", {})  # or the template would list its keywords as properties
        return flat

    def _own(self, node: Node, open_references: frozenset[str]) -> Node:
        own = {key: value for key, value in node.items() if key not in {*COMBINING, "const", "additionalProperties"}}
        if "items" in node:
            own["items"] = self.flat(node["items"], open_references)
        if "properties" in node:
            own["properties"] = {
                key + KEY_DISGUISE * (key in SKIPPED_KEYS): self.flat(each, open_references)
                for key, each in node["properties"].items()
            }
        values = [node["const"]] if "const" in node else node.get("enum", [])
        types = node.get("type") or list(dict.fromkeys(TYPE_OF_CLASS[type(value)] for value in values))
        if types:
            own |= _either([{"type": name} for name in types])
        if values := [value for value in values if value is not None]:
            own["enum"] = values
            if own.get("type") != "string":  # the template shows only the choices of a string
                own = _both(own, {"description": f"One of {', '.join(map(as_json, values))}."})
        return own


def _both(first: Node, second: Node) -> Node:
    both = first | second
    if "properties" in first and "properties" in second:
        both["properties"] = first["properties"] | second["properties"]
    if "required" in first and "required" in second:
        both["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    if "description" in first and "description" in second:
        both["description"] = f"{first['description']} {second['description']}"
    return both


def _either(options: list[Node]) -> Node:
    """The template shows one type, so any other is named in the description."""
    real = [option for option in options if option.get("type") != "null"] or options
    either: Node = {}
    alike = [option for option in real if option.get("type") == real[0].get("type")]
    for option in alike:
        either = _both(either, option)
    if "enum" in either:
        choices = [value for option in alike for value in option.get("enum", ())]
        either["enum"] = choices if all("enum" in option for option in alike) else []
    if "required" in either:
        either["required"] = [
            key for key in either["required"] if all(key in each.get("required", ()) for each in alike)
        ]
    if others := dict.fromkeys(option["type"] for option in real if option not in alike and "type" in option):
        either = _both(either, {"description": f"May also be of the type {' or '.join(others)}."})
    return either | {"nullable": True} if len(real) < len(options) else either
