"""Every family's own form of a call, through its grammar and parser."""

import itertools

import pytest

from edge.api.messages import Function, FunctionCall, Message, Tool
from edge.text.prompt import PromptBuilder
from tests.support.dictation import (
    DIALECT_OF_FAMILY,
    TEMPLATE_OF_FAMILY,
    compiler_of,
    dictate,
    template_of,
    tokenizer_of,
    tool,
)
from tests.support.outside import from_shared
from tests.support.text import spelt

every_family = pytest.mark.parametrize("family", TEMPLATE_OF_FAMILY)
LIGHT = tool("set_light", {"name": {"type": "string"}, "brightness": {"type": "integer"}, "on": {"type": "boolean"}})
DESK = {"name": "desk", "brightness": 40}
AS_MODELS_WRITE = [
    ("gemma4", '<|tool_call>call:set_light{name:<|"|>desk<|"|>,brightness:40}<tool_call|>'),
    ("qwen3", '<tool_call>\n{"name": "set_light", "arguments": {"brightness": 40, "name": "desk"}}\n</tool_call>'),
    ("qwen3.5", "<tool_call>\n<function=set_light>\n<parameter=brightness>\n40\n</parameter>\n"
                "<parameter=name>\ndesk\n</parameter>\n</function>\n</tool_call>"),
    ("llama3", '{"name": "set_light", "parameters": {"brightness": 40, "name": "desk"}}'),
    ("lfm2", '<|tool_call_start|>[set_light(brightness=40, name="desk")]<|tool_call_end|>'),
    ("lfm2", "<|tool_call_start|>[set_light(name='desk', brightness=40)]<|tool_call_end|>"),
    ("ministral", '[TOOL_CALLS]set_light[ARGS]{"brightness": 40, "name": "desk"}'),
    ("mistral-small", '[TOOL_CALLS]set_light[CALL_ID]a1B2c3D4e[ARGS]{"brightness": 40, "name": "desk"}'),
    ("nemo", '[TOOL_CALLS][{"name": "set_light", "arguments": {"name": "desk", "brightness": 40}, "id": "a1B2c3D4e"}]'),
    ("granite3", '<|tool_call|>[{"name": "set_light", "arguments": {"brightness": 40, "name": "desk"}}]'),
]  # fmt: skip


def written(family, *arguments, name="set_light"):
    """With the keys in the order given, which Gemma's own writer would sort."""
    dialect = compiler_of(family).dialect
    if family != "gemma4":
        return dialect.write_call(*(FunctionCall(name=name, arguments=each) for each in arguments))
    text = ""
    for each in arguments:
        pairs = (dialect.call_text(FunctionCall(name="", arguments=dict([pair])))[6:-1] for pair in each.items())
        text += f"call:{name}{{{','.join(pairs)}}}".join(dialect.call)
    return text


@pytest.mark.parametrize(("family", "text"), AS_MODELS_WRITE)
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_call_as_the_model_writes_it(family, text, choice):
    assert dictate(family, text, [LIGHT], tool_choice=choice)[:3] == ("", [("set_light", DESK)], "")


@every_family
def test_arguments_come_in_any_order_and_only_once(family):
    tools = [tool("set_light", LIGHT["function"]["parameters"]["properties"], required=["brightness"])]
    for pairs in itertools.permutations((DESK | {"on": True}).items()):
        assert dictate(family, written(family, dict(pairs)), tools).calls == [("set_light", dict(pairs))]
    twice = written(family, DESK | {"nome": "hall"}).replace("nome", "name")
    for text in (twice, written(family, {"name": "desk"}), written(family, DESK | {"colour": "red"})):
        outcome = dictate(family, text, tools)
        assert outcome.unwritten and not outcome.calls and not outcome.text


@every_family
def test_awkward_values_arrive_unchanged(family):
    properties = {
        "digits": {"type": "string"},
        "empty": {"type": "string"},
        "from": {"type": "string"},
        "a key": {"type": ["number", "null"]},
        "either": {"anyOf": [{"type": "string"}, {"type": "integer", "maximum": 5}]},
        "nested": {"type": "object"},
        "untyped": {},
    }
    arguments = {
        "digits": "21",
        "empty": "",
        "from": '\nit\'s "Küche" \\ {a: [1)}, </tool_call>\n',
        "a key": None,
        "either": "21",
        "nested": {"list": [1.5, False, None, "x"]},
        "untyped": 50,
    }
    outcome = dictate(family, written(family, arguments), [tool("set_light", properties)])
    assert outcome[:3] == ("", [("set_light", arguments)], "")


@every_family
def test_several_calls_and_a_loop_of_them(family):
    hall = {"name": "hall"}
    assert dictate(family, written(family, DESK, hall), [LIGHT]).calls == [("set_light", DESK), ("set_light", hall)]
    assert len(dictate(family, written(family, DESK, DESK), [LIGHT]).calls) == 2
    if compiler_of(family).dialect.lists_calls:
        assert dictate(family, written(family, DESK, hall), [LIGHT], parallel_tool_calls=False).unwritten.startswith(
            ","
        )
    else:
        one = dictate(family, written(family, DESK, hall), [LIGHT], parallel_tool_calls=False)
        assert one.calls == [("set_light", DESK)] and "hall" in one.unwritten
    assert dictate(family, written(family, *[DESK, hall] * 4), [LIGHT]).calls == [
        ("set_light", DESK),
        ("set_light", hall),
    ]


@every_family
def test_a_narrowed_tool_is_shown_whole_and_held_to_its_alternatives(family):
    def entity(index):
        properties = {"name": {"const": f"Lamp {index}"}, "area": {"const": str(index % 7)}}
        return {"properties": properties, "required": ["name"], "additionalProperties": False}

    function = Function(**LIGHT["function"])
    tools = [Tool(function=function.narrowed({"anyOf": [entity(index) for index in range(300)]}))]
    assert tools[0].model_dump() == Tool(function=function).model_dump()
    for arguments in ({"area": "3", "name": "Lamp 10"}, {"name": "Lamp 1", "area": "1"}, {"name": "Lamp 299"}):
        assert dictate(family, written(family, arguments), tools).calls == [("set_light", arguments)]
    for arguments in ({"area": "4", "name": "Lamp 10"}, {"name": "Sauna"}, {"area": "1"}):
        assert dictate(family, written(family, arguments), tools)[:2] == ("", [])


@pytest.mark.parametrize("family", ["gemma4", "qwen3"])
def test_more_properties_than_the_grammar_can_count(family):
    keys = [f"key{index}" for index in range(200)]
    tools = [tool("set_light", dict.fromkeys(keys, {"type": "integer"}), required=keys[:2])]  # noqa: RUF024
    arguments = dict.fromkeys([keys[150], keys[1], keys[63], keys[64], keys[0]], 1)
    assert dictate(family, written(family, arguments), tools).calls == [("set_light", arguments)]
    tools = [tool("set_light", dict.fromkeys(keys, True), required=keys[:70])]
    assert dictate(family, written(family, dict.fromkeys(keys[:70], 1)), tools).calls


@pytest.mark.parametrize("family", from_shared(TEMPLATE_OF_FAMILY))
def test_a_call_is_written_as_the_template_repeats_it(family):
    call = FunctionCall(name="set_light", arguments={"brightness": 40, "name": "desk", "on": True})
    history = [Message(role="user", content="Go"), Message(role="assistant", tool_calls=[{"function": call}])]
    prompts = PromptBuilder(tokenizer_of(family), template_of(family))
    prompt = spelt(tokenizer_of(family), prompts.build([*history, Message(role="tool", content="ok")]).tokens)
    text, expected = prompts.dialect.write_call(call), DIALECT_OF_FAMILY[family]
    assert (type(prompts.dialect), vars(prompts.dialect)) == (type(expected), vars(expected))
    assert (text.removesuffix("}]") if family == "nemo" else text) in prompt  # its template adds an id


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("gemma4", "<|channel>thought\nhm<|channel>thought<channel|><|channel>Yes<channel|><|channel>"),
        ("ministral", "[THINK]hm[/THINK]Yes"),
        ("granite3", "<think>hm</think><response>Yes</response>"),
        ("qwen3", '<think>hm</think>Yes<tool_response>{"made": "up"}'),
    ],
)
def test_reasoning_and_stray_markup_are_not_spoken(family, text):
    outcome = dictate(family, text, [LIGHT])
    assert (outcome.text, outcome.reasoning) == ("Yes", "hm")


def test_llama_may_call_or_answer_under_a_schema():
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    assert dictate("llama3", written("llama3", DESK), [LIGHT], schema=schema)[:2] == ("", [("set_light", DESK)])
    assert dictate("llama3", '{"name": "soup"}', [LIGHT], schema=schema)[:2] == ('{"name": "soup"}', [])
