"""Schemas as clients write them: grammar and validator agree, and no schema costs unbounded work."""

import json
import random
from decimal import Decimal

import llguidance
import pytest

from edge.api.errors import RequestError
from edge.text.grammar.lark import Lark
from edge.text.grammar.values import JSON, Values
from edge.text.schemas import limits
from edge.text.schemas.descriptions import described
from edge.text.schemas.limits import Deadline, SchemaError
from edge.text.schemas.reading import read_schema
from edge.text.schemas.shapes import shape_of
from edge.text.schemas.validation import violation
from tests.edge.text.test_dialects import written
from tests.support.dictation import dictate, tool

BYTES = llguidance.LLTokenizer("byte")
families = pytest.mark.parametrize("family", ["gemma4", "qwen3", "qwen3.5", "lfm2"])


def judges(source):
    """Whether the grammar accepts a JSON text, and whether the validator does."""
    schema, lark = read_schema(source, Deadline()), Lark(lambda markup: None, Deadline())
    try:
        matcher = llguidance.LLMatcher(BYTES, lark.finish(Values(lark, JSON).value(shape_of(schema, Deadline()))))
        assert not matcher.get_error()
    except SchemaError:
        matcher = None

    def judge(text):
        copy, data = matcher and matcher.deep_copy(), list(text.encode())
        is_written = bool(copy) and copy.try_consume_tokens(data) == len(data) and copy.is_accepting()
        return is_written, not violation(json.loads(text), schema)

    return judge


def call(family, schema, value, **more):
    tools = [tool("ping"), tool("set_light", {"x": schema}, required=["x"], **more)]
    return dictate(family, written(family, {"x": value}), tools).calls == [("set_light", {"x": value})]


def test_grammar_and_validator_agree_on_numbers():
    rng = random.Random(0)

    def decimal():
        return Decimal(rng.randint(-120, 120)).scaleb(-rng.randint(0, 2))

    for _ in range(150):
        bounds = rng.sample(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], rng.randint(0, 2))
        source = {"type": rng.choice(["number", "number", "integer"])} | {key: float(decimal()) for key in bounds}
        source |= rng.choice([{}, {"multipleOf": rng.choice([0.1, 0.01, 0.25, 0.5, 1, 5])}])
        judge = judges(source)
        edges = [Decimal(repr(source[key])) + Decimal(step) / 1000 for key in bounds for step in (-1, 0, 1)]
        for value in [*edges, *(decimal() for _ in range(40))]:
            is_written, is_valid = judge(text := f"{value.normalize():f}")
            assert is_written == is_valid, (source, text)


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ({"type": "str", "pattern": r"^a|\d$"}, ["ab", "b1"], ["ba", "b\u0663", 1]),
        ({"pattern": r"^(?!off)(?=.*\d)[\w/]+$"}, ["on/1", 5], ["off1", "on"]),
        ({"pattern": "^((a+)+c|a+b)$"}, ["a" * 40 + "b"], ["a" * 40]),
        ({"type": "integer", "nullable": True, "minimum": 1, "exclusiveMinimum": True}, [None, 2], [1]),
        ({"type": "string", "enum": ["a", "long", 1], "maxLength": 2}, ["a"], ["long", 1]),
        ({"const": {"a": [1], "b": None}}, [{"b": None, "a": [1]}], [{"a": [1]}, {"a": [], "b": None}]),
        ({"items": [{"type": "string"}, "int"], "additionalItems": False}, [[], ["a"], ["a", 1]], [[1], ["a", 1, 1]]),
        ({"items": {"type": "null"}, "minItems": 2, "maxItems": 3}, [[None] * 2, [None] * 3], [[None], [None] * 4]),
        ({"patternProperties": {"^x": "int"}, "additionalProperties": "str"}, [{"x1": 1, "y": ""}], [{"x": ""}]),
        ({"properties": {"a": "int"}}, [{"b": "", "a": 1}], [{"a": ""}]),
        ({"anyOf": [{"required": ["a"]}, {"required": ["b"]}], "type": "dict"}, [{"b": 1}, {"a": 1, "b": 1}], [{}]),
        ({"allOf": [{"minimum": 1}, {"type": ["integer", "null"]}, {"type": "number"}]}, [1], [0, 1.5, None]),
        ({"type": "array", "items": {"$ref": "#"}}, [[[], [[]]]], [[1]]),
    ],
)
def test_grammar_and_validator_agree(source, good, bad):
    judge = judges(source)
    assert [judge(json.dumps(value)) for value in good] == [(True, True)] * len(good)
    assert [judge(json.dumps(value, ensure_ascii=False)) for value in bad] == [(False, False)] * len(bad)


@families
@pytest.mark.parametrize("more", [{}, {"minimum": 20.65, "maximum": 20.75}, {"enum": [20.7]}])
def test_a_decimal_multiple(family, more):
    schema = {"type": "number", "multipleOf": 0.1} | more
    assert call(family, schema, 20.7) and not call(family, schema, 20.75)


@families
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "string", "pattern": "^(?!off).+$"}, "on"),
        ({"type": "string", "pattern": r"\bon\b"}, "go on"),
        ({"type": "string", "pattern": r"(a)\1"}, "aa"),
        ({"type": "string", "pattern": "^((a+)+c|a+b)$"}, "a" * 40 + "b"),
        ({"type": "string", "format": "nonsense", "maxLength": 10**12}, "on"),
        ({"type": "str"}, "on"),
        ({"type": "number", "exclusiveMinimum": 5e-324, "maximum": 1.7e308}, 0.5),
        ({"type": "number", "minimum": 1e30, "multipleOf": 1e-300}, 1e31),
        ({"$ref": "#/$defs/None"}, "on"),
    ],
)
def test_an_awkward_tool_can_be_called(family, schema, value):
    assert call(family, schema, value)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [({"type": "string", "pattern": r"\bon\b"}, "does not match"), ({"type": "string", "enum": []}, "not one of")],
)
def test_a_loosened_tool_is_checked_afterwards_and_loosens_no_other(schema, cause):
    with pytest.raises(RequestError, match=cause):
        call("qwen3", schema, "upon")
    tools = [tool("odd", {"x": schema}, required=["x"]), tool("set_light", {"x": {"pattern": "^a$"}})]
    assert dictate("qwen3", written("qwen3", {"x": "b"}), tools).unwritten


def chain(link, length=3000):
    definitions = {f"d{index}": link({"$ref": f"#/$defs/d{index + 1}"}) for index in range(length)}
    return {"$defs": definitions | {f"d{length}": {"type": "null"}}, "$ref": "#/$defs/d0"}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (chain(lambda link: link), "over 64 deep"),
        (chain(lambda link: {"type": "array", "items": link, "minItems": 1}), "nested at most 24 deep"),
        ({"$ref": "#"}, "in a circle"),
        ({"required": [f"key{n}" for n in range(1025)]}, "more than 1024 keys"),
        ({"allOf": [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(40)]}, "1024 ways"),
    ],
)
def test_a_schema_past_a_limit_is_refused_and_such_a_tool_fails_no_request(schema, cause):
    with pytest.raises(RequestError, match=cause):
        dictate("qwen3", "null", schema=schema)
    tools = [{"function": {"name": "odd", "parameters": schema}}, tool("set_light")]
    for family in ("qwen3", "gemma4"):
        assert dictate(family, written(family, {}), tools).calls == [("set_light", {})]


def test_a_long_chain_of_optional_values_compiles():
    schema = chain(lambda link: {"type": "object", "properties": {"next": link}})
    assert dictate("qwen3", '{"next": {"next": {}}}', schema=schema).text == '{"next": {"next": {}}}'


@pytest.mark.parametrize(
    ("source", "cause"),
    [(chain(lambda link: {"allOf": [link, link]}, 40), "s of work"), ({"not": {"$ref": "#"}}, "too deep")],
)
def test_validation_is_bounded(source, cause, monkeypatch):
    schema = read_schema(source, Deadline())
    monkeypatch.setattr(limits, "MAX_SECONDS", 0.05)
    assert cause in violation(None, schema)


def test_a_tool_that_uses_up_its_time_leaves_some_for_the_next(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SECONDS", 0.2)
    slow = tool("slow", {"x": {"allOf": [{"minimum": n} for n in range(20_000)]}})
    tools = [slow, tool("set_light", {"x": {"type": "integer"}})]
    assert dictate("qwen3", written("qwen3", {"x": 1}), tools).calls == [("set_light", {"x": 1})]
    assert dictate("qwen3", written("qwen3", {"x": "a"}), tools).unwritten


def test_a_grammar_grows_linearly_with_optional_properties():
    def size(count):
        lark = Lark(lambda markup: None, Deadline())
        source = {"properties": {f"key{n:04}": "int" for n in range(count)}, "additionalProperties": False}
        return len(lark.finish(Values(lark, JSON).value(shape_of(read_schema(source, Deadline()), Deadline()))))

    assert size(1000) < 11 * size(100)


@pytest.mark.parametrize(
    ("form", "good", "bad"),
    [
        ("time", ["06:45:00", "06:45:00Z", "23:59:59.5+01:00"], ["24:00:00", "noon"]),
        ("date-time", ["2026-03-04T15:30:00", "2026-12-31T15:30:00-08:00"], ["2026-04-31T15:30:00", "2026-03-04"]),
    ],
)
def test_a_time_may_be_local(form, good, bad):
    schema = {"type": "string", "format": form}
    judge = judges(schema)
    assert [text for text in good + bad if judge(json.dumps(text))[0]] == good
    assert call("qwen3", schema, good[0])


def test_descriptions_are_found_at_any_depth():
    place = {"properties": {"city": {"description": "In English"}, "near": {"$ref": "#/$defs/place"}}}
    properties = {
        "stops": {"items": {"$ref": "#/$defs/place"}},
        "home": {"anyOf": [{"$ref": "#/$defs/place"}, {"type": "null"}]},
        "by": {"oneOf": [{"const": "rail", "description": "Also trams"}]},
        "description": {"type": "string"},
    }
    schema = {"description": "A trip", "properties": properties, "$defs": {"place": place}}
    assert described(schema).splitlines()[1:] == [
        "- the whole answer (A trip)",
        "- stops[].city (In English)",
        "- home (like stops[])",
        '- by = "rail" (Also trams)',
    ]
    assert described({"properties": {"description": {"type": "string"}}}) == ""
