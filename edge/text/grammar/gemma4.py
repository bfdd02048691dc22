"""A JSON schema as a grammar of Gemma 4's values: bare keys in its template's order, and strings between markers."""

import json
import re
from functools import reduce
from typing import Any

from edge.text.grammar.lark import Lark, Schema
from edge.text.grammar.schemas import merged, types_of

QUOTE = '<|"|>'
PLAIN_KEY = re.compile(r"[\w.-]+")
NUMBER_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
MAX_RULES = 10_000  # alternatives multiply


class Gemma4Values:
    def __init__(self, lark: Lark, root: Schema) -> None:
        self._lark = lark
        self._root = root
        self._quote = lark.marker(QUOTE)
        self._rules: dict[str, str] = {}

    def value(self, schema: Schema | bool) -> str:
        """The name of its rule."""
        key = json.dumps(schema)
        if key not in self._rules:
            if len(self._rules) == MAX_RULES:
                raise ValueError("it has too many alternatives")
            name = self._rules[key] = self._lark.reserve()
            alternatives = self._alternatives(schema if isinstance(schema, dict) else {})
            if not alternatives:
                raise ValueError("no value satisfies a part of it")
            self._lark.define(name, " | ".join(alternatives))
        return self._rules[key]

    def _alternatives(self, schema: Schema) -> list[str]:
        for keyword in ("$ref", "allOf", "anyOf", "oneOf"):
            if keyword in schema:
                rest = {key: value for key, value in schema.items() if key != keyword}
                if keyword == "$ref":
                    return self._alternatives(merged(rest, self._resolved(schema[keyword])))
                if keyword == "allOf":
                    return self._alternatives(reduce(merged, map(self._inlined, schema[keyword]), rest))
                return [self.value(merged(rest, self._inlined(option))) for option in schema[keyword]]
        if "const" in schema or "enum" in schema:
            return [self._constant(value) for value in ([schema["const"]] if "const" in schema else schema["enum"])]
        kinds = types_of(schema)
        return [self._of_type(kind, schema) for kind in kinds if kind != "integer" or "number" not in kinds]

    def _inlined(self, schema: Schema | bool) -> Schema:
        if not isinstance(schema, dict):
            return {}
        rest = {key: value for key, value in schema.items() if key != "$ref"}
        return merged(rest, self._resolved(schema["$ref"])) if "$ref" in schema else schema

    def _resolved(self, reference: str) -> Schema:
        if not reference.startswith("#"):
            raise ValueError("it refers to another document")
        steps = (step.replace("~1", "/").replace("~0", "~") for step in reference.split("/")[1:])
        return reduce(lambda node, step: node[step], steps, self._root)

    def _constant(self, value: Any) -> str:
        text = self._lark.text
        if isinstance(value, str):
            return f"{self._quote} {text(value)} {self._quote}"
        if isinstance(value, list):
            return '"[" ' + ' "," '.join(map(self._constant, value)) + ' "]"'
        if isinstance(value, dict):
            return '"{" ' + ' "," '.join(f"{self._key(k)} {self._constant(v)}" for k, v in value.items()) + ' "}"'
        return text(json.dumps(value))

    def _key(self, key: str) -> str:
        return self._lark.text(f"{key}:") if PLAIN_KEY.fullmatch(key) else f'{self._constant(key)} ":"'

    def _of_type(self, kind: str, schema: Schema) -> str:
        if kind == "string":
            return self._string(schema)
        if kind == "array":
            return self._array(schema)
        if kind == "object":
            return self._object(schema)
        return self._lark.json({"type": kind} | {key: schema[key] for key in NUMBER_KEYWORDS if key in schema})

    def _string(self, schema: Schema) -> str:
        least, most = int(schema.get("minLength", 0)), schema.get("maxLength")
        if most == 0:
            return self._constant("")
        parts = [f"/(?s:.){{{max(least, 1)},{'' if most is None else int(most)}}}/", r'~/(?s:.)*<\|"\|>(?s:.)*/']
        if pattern := schema.get("pattern"):
            before, after = ("" if anchored else "(?s:.)*" for anchored in (pattern[0] == "^", pattern[-1] == "$"))
            core = re.sub(r"\\?/", r"\/", pattern.removeprefix("^").removesuffix("$")).replace("\n", r"\n")
            parts.append(f"/{before}(?:{core}){after}/")
        may_be_empty = least == 0 and not pattern
        return f"{self._quote} {self._lark.terminal(' & '.join(parts))}{'?' * may_be_empty} {self._quote}"

    def _array(self, schema: Schema) -> str:
        least, most = int(schema.get("minItems", 0)), schema.get("maxItems")
        if most == 0:
            return '"[]"'
        item = self.value(schema.get("items", {}))
        more = "" if most == 1 else f'("," {item}){{{max(least - 1, 0)},{"" if most is None else int(most) - 1}}}'
        return f'"[" ({item} {more}){"?" * (least == 0)} "]"'

    def _object(self, schema: Schema) -> str:
        required, others = schema.get("required", []), schema.get("additionalProperties", True)
        properties = dict.fromkeys(required, others) | schema.get("properties", {})
        if not properties and others is not False:
            pair = f'{self._lark.terminal("/[A-Za-z_][A-Za-z0-9_.-]*/")} ":" {self.value(others)}'
            return f'"{{" ({pair} ("," {pair})*)? "}}"'
        # From the last key back: what may follow a pair, and what may come first.
        following, may_be_empty = "", True
        openings: list[str] = []
        for key in sorted(properties, key=str.lower, reverse=True):
            pair = f"{self._key(key)} {self.value(properties[key])}"
            openings = [f"{pair} {following}", *([] if key in required else openings)]
            following = self._lark.rule(f'("," {pair}){"?" * (key not in required)} {following}')
            may_be_empty &= key not in required
        return f'"{{" ({" | ".join(openings)}){"?" * may_be_empty} "}}"' if openings else '"{}"'
