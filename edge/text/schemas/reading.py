"""Reads a JSON schema as clients really write it, into one of draft 2020-12 that has only sound keywords.

In the result a subschema is always a dictionary, and `type` always a list.
"""

import math
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from edge.text.schemas.limits import Deadline, SchemaError
from edge.text.schemas.patterns import conditions_of

Node = dict[str, Any]
NOTHING: Node = {"enum": []}

TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
TYPE_OF_NAME = {name: name for name in TYPES} | {
    "str": "string", "text": "string", "int": "integer", "float": "number", "double": "number", "bool": "boolean",
    "none": "null", "list": "array", "tuple": "array", "dict": "object",
}  # fmt: skip
ONE_SCHEMA = {"items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else"}
SCHEMA_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
SCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas"}
BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
COUNTS = {side + what for side in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")}
PLAIN = {"enum": list, "const": object, "format": str, "description": str, "uniqueItems": bool}
COMBINING = {"$ref", "allOf", "anyOf", "oneOf"}


@dataclass(frozen=True)
class Schema:
    root: Node
    definitions: dict[str, Node]  # what each `$ref` refers to
    faults: tuple[str, ...]  # one for each keyword that was left out


def read_schema(source: Node, deadline: Deadline) -> Schema:
    reader = _Reader(source, deadline)
    root, definitions = reader.node(source), {}
    while reader.unread:  # a loop, since a chain of references can be of any length
        reference, target = reader.unread.pop()
        if reference not in definitions:
            definitions[reference] = reader.node(target)
    return Schema(root, definitions, tuple(reader.faults))


def closed(parameters: Node) -> Node:
    """A tool takes an object, and no argument that it does not name unless it says so."""
    if "properties" not in parameters and parameters.keys() & COMBINING:
        return parameters | {"type": "object"}
    if parameters.keys() & {"$ref", "allOf"} or any(map(_names_properties, _options(parameters))):
        return parameters | {"type": "object"}  # its other parts name arguments too
    required, properties = parameters.get("required"), parameters.get("properties") or {}
    if isinstance(required, list) and isinstance(properties, dict):
        properties = properties | {key: {} for key in required if isinstance(key, str) and key not in properties}
    return {"additionalProperties": False, **parameters, "type": "object", "properties": properties}


def _options(node: Node) -> list[Any]:
    return [option for key in ("anyOf", "oneOf") if isinstance(node.get(key), list) for option in node[key]]


def _names_properties(option: Any) -> bool:
    return isinstance(option, dict) and bool(option.keys() & {"properties", *COMBINING})


class _Reader:
    def __init__(self, source: Node, deadline: Deadline) -> None:
        self.faults: list[str] = []
        self.unread: list[tuple[str, Any]] = []
        self._source = source
        self._deadline = deadline

    def node(self, source: Any) -> Node:
        self._deadline.check()
        if isinstance(source, str):  # a type's name alone
            source = {"type": source}
        if not isinstance(source, dict):
            if not isinstance(source, bool):
                self.faults.append(f"{source!r:.40} is no schema")
            return NOTHING if source is False else {}
        node = {}
        for keyword, value in _modernised(source).items():
            try:
                if (value is not None or keyword == "const") and (read := self._keyword(keyword, value)):
                    node[keyword] = read[0]
            except SchemaError as fault:
                self._deadline.check()
                self.faults.append(str(fault))
        return {"anyOf": [node, {"type": ["null"]}]} if source.get("nullable") is True else node

    def _keyword(self, keyword: str, value: Any) -> tuple[Any] | None:
        """None for a keyword that constrains nothing."""
        if keyword in ONE_SCHEMA:
            return (self.node(value),)
        if keyword in SCHEMA_LISTS:
            return ([self.node(each) for each in _checked(keyword, value, list)],)
        if keyword in SCHEMA_MAPS:
            for pattern in _checked(keyword, value, dict) if keyword == "patternProperties" else ():
                self._deadline.check()
                conditions_of(pattern)
            return ({key: self.node(each) for key, each in _checked(keyword, value, dict).items()},)
        if keyword in PLAIN:
            return (_checked(keyword, value, PLAIN[keyword]),)
        if keyword in BOUNDS or keyword in COUNTS:
            return (_number(keyword, value),)
        if keyword == "type":
            return None if value in ("any", "") else (_types(value),)
        if keyword == "required":
            return None if isinstance(value, bool) else (_names(keyword, value),)
        if keyword == "dependentRequired":
            return ({key: _names(keyword, names) for key, names in _checked(keyword, value, dict).items()},)
        if keyword == "pattern":
            conditions_of(_checked(keyword, value, str))
            return (value,)
        if keyword == "$ref":
            self.unread.append((value, self._target(_checked(keyword, value, str))))
            return (value,)
        return None

    def _target(self, reference: str) -> Any:
        document, _, pointer = reference.partition("#")
        if document not in ("", self._source.get("$id")) or pointer[:1] not in ("", "/"):
            raise SchemaError(f"the reference {reference!r:.60} is no path within the schema")
        target: Any = self._source
        try:
            for step in unquote(pointer).split("/")[1:]:
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise SchemaError(f"the reference {reference!r:.60} leads nowhere") from None
        return target


def _modernised(source: Node) -> Node:
    """Spells the keywords of older drafts as draft 2020-12 does."""
    node = dict(source)
    for bound, flag in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag):
            node[flag] = node.pop(bound, None)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.get("additionalItems")
    if isinstance(dependencies := node.get("dependencies"), dict):
        node["dependentRequired"] = {key: each for key, each in dependencies.items() if isinstance(each, list)}
        node["dependentSchemas"] = {key: each for key, each in dependencies.items() if not isinstance(each, list)}
    if "unevaluatedProperties" in node and not node.keys() & {*COMBINING, "if", "dependentSchemas"}:
        node.setdefault("additionalProperties", node["unevaluatedProperties"])
    return node


def _checked(keyword: str, value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise SchemaError(f"`{keyword}` cannot be {value!r:.40}")
    return value


def _names(keyword: str, value: Any) -> list[str]:
    return [_checked(keyword, name, str) for name in _checked(keyword, value, list)]


def _types(value: Any) -> list[str]:
    names = ["null" if name is None else str(name).lower() for name in (value if isinstance(value, list) else [value])]
    if unknown := [name for name in names if name not in TYPE_OF_NAME]:
        raise SchemaError(f"{unknown[0]!r:.40} is no type")
    return list(dict.fromkeys(TYPE_OF_NAME[name] for name in names))


def _number(keyword: str, value: Any) -> int | float:
    try:
        is_sound = not isinstance(value, bool) and math.isfinite(number := float(value))
    except (TypeError, ValueError, OverflowError):
        is_sound = False
    if not is_sound or (keyword in COUNTS and number < 0) or (keyword == "multipleOf" and number <= 0):
        raise SchemaError(f"`{keyword}` cannot be {value!r:.40}")
    return value if isinstance(value, int) else int(number) if keyword in COUNTS else number
