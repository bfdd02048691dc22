"""Reduces a schema to the forms that its values can take, with no references or combining keywords left.

Recursion is unrolled down to the deepest allowed value, so a shape has no cycle, and every form in it has a value.
What a form cannot say, such as `not`, is left to the validator.
"""

import json
import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from edge.text.schemas.limits import (
    MAX_COMBINATIONS,
    MAX_MEMBERS,
    MAX_REFERENCE_DEPTH,
    MAX_VALUE_DEPTH,
    Deadline,
    SchemaError,
)
from edge.text.schemas.patterns import PatternCondition, conditions_of, matches
from edge.text.schemas.reading import COMBINING, TYPES, Node, Schema
from edge.text.schemas.validation import exact, violation

TYPE_OF_CLASS = {
    str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null", list: "array", dict: "object",
}  # fmt: skip
SETTLED_BY_LISTING = {"type", "enum", "const", "description", *COMBINING}


@dataclass(frozen=True)
class Choice:
    values: tuple[str | float | bool | None, ...]


@dataclass(frozen=True)
class Text:
    least: int = 0
    most: int | None = None
    conditions: tuple[PatternCondition, ...] = ()
    format: str | None = None


@dataclass(frozen=True)
class Number:
    least: Fraction | None = None
    most: Fraction | None = None
    step: Fraction | None = None  # 1 for any integer
    excluded: tuple[Fraction, ...] = ()  # those of the bounds that are exclusive


@dataclass(frozen=True, eq=False)
class Array:
    first: tuple["Shape", ...]
    others: "Shape"
    least: int
    most: int | None


@dataclass(frozen=True, eq=False)
class Object:
    properties: dict[str, "Shape"]
    required: frozenset[str]
    others: tuple[tuple[Text, "Shape"], ...] = ()  # keys that it does not name, and their values


Form = Choice | Text | Number | Array | Object
Shape = tuple[Form, ...]  # alternatives; with none, no value fits
Parts = tuple[Node, ...]  # a value must satisfy all of them


def shape_of(schema: Schema, deadline: Deadline) -> Shape:
    """Raises SchemaError."""
    shape = _Reducer(schema, deadline).shape((schema.root,), 0)
    if not shape:
        raise SchemaError(f"no value that is nested at most {MAX_VALUE_DEPTH} deep satisfies it")
    return shape


def types_in(shape: Shape) -> set[str]:
    names = {Text: "string", Number: "number", Array: "array", Object: "object"}
    listed = {TYPE_OF_CLASS[type(value)] for form in shape if isinstance(form, Choice) for value in form.values}
    found = listed | {names[type(form)] for form in shape if not isinstance(form, Choice)}
    return found | {"integer", "number"} if found & {"integer", "number"} else found


def without_patterns(shape: Shape) -> Shape:
    """For a grammar that cannot hold some pattern, format or step. The validator still does."""
    done: dict[int, Shape] = {}

    def loose(shape: Shape) -> Shape:
        if id(shape) not in done:
            done[id(shape)] = tuple(map(loose_form, shape))
        return done[id(shape)]

    def loose_form(form: Form) -> Form:
        if isinstance(form, Array):
            return replace(form, first=tuple(map(loose, form.first)), others=loose(form.others))
        if isinstance(form, Object):
            properties = {key: loose(value) for key, value in form.properties.items()}
            return Object(properties, form.required, tuple((Text(), loose(value)) for _, value in form.others))
        if isinstance(form, Number) and form.step and form.step.denominator == 1:
            return replace(form, step=Fraction(1))
        return Text(form.least, form.most) if isinstance(form, Text) else form

    return loose(shape)


class _Reducer:
    def __init__(self, schema: Schema, deadline: Deadline) -> None:
        self._schema = schema
        self._deadline = deadline
        self._shapes: dict[tuple[frozenset[int], int], Shape] = {}
        self._expansions: dict[int, list[Parts]] = {}

    def shape(self, parts: Parts, depth: int) -> Shape:
        parts = tuple(filter(None, parts))
        key = frozenset(map(id, parts)), depth
        if key not in self._shapes:
            branches = self._combined([self._expanded(part, 0) for part in parts])
            self._shapes[key] = tuple(form for branch in branches for form in self._forms(branch, depth))
        return self._shapes[key]

    def _expanded(self, node: Node, depth: int) -> list[Parts]:
        """The node as alternatives, in whose parts the combining keywords can be passed over."""
        if not node.keys() & COMBINING:
            return [(node,)]
        if depth == MAX_REFERENCE_DEPTH:
            raise SchemaError(f"its references and combinations go in a circle, or over {MAX_REFERENCE_DEPTH} deep")
        if id(node) not in self._expansions:
            referred = [self._schema.definitions[node["$ref"]]] if "$ref" in node else []
            factors = [self._expanded(each, depth + 1) for each in (*referred, *node.get("allOf", ()))]
            for options in (node[keyword] for keyword in ("anyOf", "oneOf") if keyword in node):
                self._deadline.check()
                branches = (branch for option in options for branch in self._expanded(option, depth + 1))
                factors.append(list({tuple(map(id, branch)): branch for branch in branches}.values()))
            own: list[list[Parts]] = [[(node,)]] if node.keys() - COMBINING - {"description"} else []
            self._expansions[id(node)] = self._combined([*own, *factors])
        return self._expansions[id(node)]

    def _combined(self, factors: list[list[Parts]]) -> list[Parts]:
        product: list[Parts] = [()]
        for factor in factors:
            self._deadline.check()
            if len(product) * len(factor) > max(MAX_COMBINATIONS, len(product), len(factor)):
                raise SchemaError(f"its alternatives combine in more than {MAX_COMBINATIONS} ways")
            product = [tuple({id(node): node for node in a + b}.values()) for a in product for b in factor]
        return product

    def _forms(self, parts: Parts, depth: int) -> list[Form]:
        self._deadline.check()
        types = set(TYPES)
        for stated in _stated(parts, "type"):
            types &= {*stated, "integer"} if "number" in stated else set(stated)
        if depth >= MAX_VALUE_DEPTH:
            types -= {"array", "object"}
        if listings := _stated(parts, "enum") + [[value] for value in _stated(parts, "const")]:
            return self._listed(parts, listings, types)
        words = (True, False) * ("boolean" in types) + (None,) * ("null" in types)
        forms = [
            _text(parts) if "string" in types else None,
            _number(parts, "number" not in types) if "integer" in types else None,
            Choice(words) if words else None,
            self._array(parts, depth) if "array" in types else None,
            self._object(parts, depth) if "object" in types else None,
        ]
        return [form for form in forms if form]

    def _listed(self, parts: Parts, listings: list[list[Any]], types: set[str]) -> list[Form]:
        values = [value for value in listings[0] if TYPE_OF_CLASS[type(_plain(value))] in types]
        for listing in listings[1:]:
            allowed = set(map(_identity, listing))
            values = [value for value in values if _identity(value) in allowed]
        for part in parts:
            if rest := {keyword: part[keyword] for keyword in part.keys() - SETTLED_BY_LISTING}:
                schema = replace(self._schema, root=rest)
                values = [value for value in values if not violation(value, schema, self._deadline)]
        scalars = tuple(value for value in values if not isinstance(value, list | dict))
        whole = [_constant(value) for value in values if isinstance(value, list | dict)]
        return [Choice(scalars), *whole] if scalars else whole

    def _array(self, parts: Parts, depth: int) -> Array | None:
        def item(index: int) -> Shape:
            schemas = ((*part.get("prefixItems", ())[index : index + 1], part.get("items", {}))[0] for part in parts)
            return self.shape(tuple(schemas), depth + 1)

        if (listed := max(map(len, _stated(parts, "prefixItems")), default=0)) > MAX_MEMBERS:
            raise SchemaError(f"an array lists more than {MAX_MEMBERS} items")
        *first, others = map(item, range(listed + 1))
        impossible = [index for index, shape in enumerate([*first, others]) if not shape]
        least = max(_stated(parts, "minItems"), default=0)
        most = min(_stated(parts, "maxItems") + impossible, default=None)
        return Array(tuple(first[:most]), others, least, most) if most is None or least <= most else None

    def _object(self, parts: Parts, depth: int) -> Object | None:
        required = [key for keys in _stated(parts, "required") for key in keys]
        keys = dict.fromkeys([*(key for named in _stated(parts, "properties") for key in named), *required])
        if len(keys) > MAX_MEMBERS:
            raise SchemaError(f"an object names more than {MAX_MEMBERS} keys")
        properties = {key: self.shape(self._parts_for_key(parts, key), depth + 1) for key in keys}
        if not all(properties[key] for key in required):
            return None
        patterned = [pair for patterns in _stated(parts, "patternProperties") for pair in patterns.items()]
        others = [(Text(conditions=conditions_of(each)), self.shape((node,), depth + 1)) for each, node in patterned]
        unmatched = tuple(PatternCondition(key.conditions[-1].regex, must_match=False) for key, _ in others)
        others.append(
            (Text(conditions=unmatched), self.shape(tuple(_stated(parts, "additionalProperties")), depth + 1))
        )
        possible = {key: shape for key, shape in properties.items() if shape}
        return Object(possible, frozenset(required), tuple((key, shape) for key, shape in others if shape))

    def _parts_for_key(self, parts: Parts, key: str) -> Parts:
        found: list[Node] = []
        for part in parts:
            own = [part["properties"][key]] if key in part.get("properties", ()) else []
            for pattern, node in part.get("patternProperties", {}).items():
                self._deadline.check()
                own += [node] if matches(pattern, key) else []
            found += own or [part.get("additionalProperties", {})]
        return tuple(found)


def _stated(parts: Parts, keyword: str) -> list[Any]:
    return [part[keyword] for part in parts if keyword in part]


def _text(parts: Parts) -> Text | None:
    least, most = max(_stated(parts, "minLength"), default=0), min(_stated(parts, "maxLength"), default=None)
    conditions = tuple(condition for pattern in _stated(parts, "pattern") for condition in conditions_of(pattern))
    form = Text(least, most, conditions, next(iter(_stated(parts, "format")), None))
    return form if most is None or least <= most else None


def _number(parts: Parts, is_integer: bool) -> Number | None:
    above, below, lows, highs, steps = (
        [exact(value) for value in _stated(parts, keyword)]
        for keyword in ("exclusiveMinimum", "exclusiveMaximum", "minimum", "maximum", "multipleOf")
    )
    least, most = max(above + lows, default=None), min(below + highs, default=None)
    excluded = (*(each for each in above if each == least), *(each for each in below if each == most))
    number = Number(least, most, None, excluded)
    if steps := steps + [Fraction(1)] * is_integer:
        step = Fraction(math.lcm(*(each.numerator for each in steps)), math.gcd(*(each.denominator for each in steps)))
        number = on_grid(number, step)
    if number.least is None or number.most is None or number.least < number.most:
        return number
    return number if number.least == number.most and not number.excluded else None


def on_grid(number: Number, step: Fraction) -> Number:
    """The multiples of `step` among the numbers, with bounds that are themselves such multiples."""
    least, most = number.least, number.most
    if least is not None:
        least = step * (least // step + 1 if least in number.excluded else math.ceil(least / step))
    if most is not None:
        most = step * (math.ceil(most / step) - 1 if most in number.excluded else most // step)
    return Number(least, most, step)


def _constant(value: Any) -> Form:
    if isinstance(value, list):
        return Array(tuple((_constant(item),) for item in value), (), len(value), len(value))
    if isinstance(value, dict):
        return Object({key: (_constant(item),) for key, item in value.items()}, frozenset(value))
    return Choice((value,))


def _plain(value: Any) -> Any:
    """To a schema, 1.0 is the integer 1."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _identity(value: Any) -> str:
    return json.dumps(_plain(value), sort_keys=True)
