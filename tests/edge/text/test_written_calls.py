"""Calls that a model writes as text."""

import collections
import json
import runpy

import pytest

from edge.api.errors import RequestError
from edge.api.messages import Function
from edge.text.answer import AnswerParser
from edge.text.calls.toolbox import Toolbox
from edge.text.dialects.gemma4 import Gemma4Dialect
from edge.text.schemas.limits import Deadline
from tests.support.dictation import dictate, tool
from tests.support.outside import shared

families = pytest.mark.parametrize("family", ["gemma4", "qwen3", "llama3"])
PROPERTIES = {"name": {"type": "string"}, "level": {"type": "integer"}, "domain": {"type": "array"}}
TOOLS = [tool("set_light", PROPERTIES), tool("set_light_colour"), tool("weather", PROPERTIES), tool("home__GetState")]
DESK = ("set_light", {"name": "desk"})
BARE = '{"name": "set_light", "arguments": {"name": "desk"}}'
CALLS = [
    BARE,
    f"```json\n{BARE}\n```",
    f"```\n[{BARE}]\n```\n",
    f"<tools>{BARE}</tools>",
    f'{{"tool_calls": [{{"id": "1", "type": "function", "function": {BARE}}}]}}',
    BARE[:-1],
    json.dumps(json.loads(BARE), indent=4),
    '{"type": "function", "name": "set_light", "parameters": {"name": "desk"}}',
    '{"arguments": {"name": "desk"}, "name": "set_light"}',
    '{"set_light": {"name": "desk"}}',
    '{"tool": "set_light", "name": "desk"}',
    '[set_light(name="desk")]',
    "set_light(name='desk')",
    '`set_light(name = "desk")`',
    '```tool_code\nprint(default_api.set_light(name="desk"))\n```',
    "<start_function_call>call:set_light{name:<escape>desk<escape>}<end_function_call>",
    '<function=set_light>{"name": "desk"}</function>',
    "<function=set_light>\n<parameter=name>\ndesk\n</parameter>\n</function>\n</tool_call>",
    f"<functioncall {BARE}>",
    f"<use_tool>{BARE}</use_tool>",
    f"[TOOL_REQUEST]{BARE}[END_TOOL_REQUEST]",
    f'{{"tool_call": {BARE}}}',
    f'{{"function_call": {BARE}, "id": "a", "meta": {{"done": true}}}}',
    '{"function": {"name": "set_light"}, "arguments": {"name": "desk"}}',
    f'{{"thought": "It is dark.", "plan": {{"steps": [{BARE}]}}}}',
    "```json\n" + json.dumps({"tool_calls": [{"function": "set_light", "args": {"name": "desk"}}]}, indent=2) + "\n```",
    '{"index": 0, "name": "set_light", "arguments": {"name": "desk"}}',
    '{"name": "set_light", "index": 0, "arguments": {"name": "desk"}}',
    '{"action": "set_light", "action_input": {"name": "desk"}}',
    '{"id": "a", "input": {"name": "desk"}, "name": "set_light", "type": "tool_use"}',
    'Action: set_light\nAction Input: {"name": "desk"}',
]
TEXTS = [
    '{"name": "Pea soup", "minutes": 20}',
    'Your record is {"name": "Pea soup"} and that is all.',
    '{"name": "weather", "minutes": 20}',
    '{"name": "set_light", "description": "Sets a light", "parameters": {}}',
    "weather (as forecast) is fine; weather: good",
    "I can use set_light (for lamps), or `set_light_colour`.\nset_light is the simpler.",
    "```python\nmy_function(level=1)\n```",
    "iPhone (2007) [1] <b>x</b> {a} call: me",
    "[1, 2]",
    "set",
    '{"count": 3, "name": "set_light"}',
    '{"best": "set_light", "user": {"name": "bob", "parameters": {}}, "rooms": [{"a": 1}]}',
    '{"action": "wave", "action_input": {}}',
    "Tool: set_light is the simpler.\nAction: none <action>waves</action> [call me]",
]


def parse(text, tools=TOOLS):
    """The parser alone, a byte at a time."""
    parser = AnswerParser(Gemma4Dialect(), (), True, False)
    parser.offer(Toolbox([Function(**each["function"]) for each in tools], Deadline()))
    try:
        for byte in text.encode():
            parser.feed(bytes([byte]))
        parser.end()
        calls = [(call.function.name, call.function.arguments) for call in parser.calls]
    except RequestError as error:
        calls = error
    parser.finish()
    return "".join(piece.text for piece in parser.take_pieces()), calls


@families
@pytest.mark.parametrize("text", CALLS)
def test_a_call_written_as_text_is_a_call(family, text):
    assert dictate(family, text, TOOLS)[:3] == ("", [DESK], "")


@pytest.mark.parametrize("text", CALLS)
def test_words_around_it_are_spoken(text):
    spoken, calls = parse(f"Sure.\n{text}" + "\nAll done." * text.endswith(("}}", ")", ">", "`")))
    assert calls == [DESK] and spoken in ("Sure.\n", "Sure.\nAll done.")


@families
@pytest.mark.parametrize("text", TEXTS)
def test_prose_and_other_json_stay_text(family, text):
    assert dictate(family, text, TOOLS)[:3] == (text, [], "")
    assert parse(text) == (text, [])


@pytest.mark.parametrize("family", ["gemma4", "ministral"])
def test_mistrals_markers_in_any_family(family):
    assert dictate(family, '[TOOL_CALLS]set_light[ARGS]{"name": "desk"}', TOOLS)[:3] == ("", [DESK], "")


def test_each_call_of_a_wrapped_list_is_read():
    call = f'{{"function": {BARE}, "id": "a"}}'
    assert parse(f'{{"calls": [{call}, {call}], "n": 2}} "Done", I say.') == ('"Done", I say.', [DESK, DESK])
    assert parse(f'{{"first": {BARE}, "then": {BARE}}}') == ("", [DESK, DESK])


def test_a_call_that_ends_unclosed_reasoning_is_made():
    mused = f"<think>\nMaybe set_light(level=1) will do.\nNo.\n{BARE}"
    assert dictate("qwen3", mused, TOOLS)[:2] == ("", [DESK])
    assert dictate("qwen3", f"{mused}</think>No need.", TOOLS)[:2] == ("No need.", [])
    for ending in ("\nOr not.", "</think>"):
        with pytest.raises(RequestError, match="only in its reasoning"):
            dictate("qwen3", mused + ending, TOOLS)


@pytest.mark.parametrize(
    ("family", "text", "fields"),
    [
        ("qwen3", f"<tool_call>\n{BARE}\n</tool_call>", {}),
        ("gemma4", '<|tool_call>call:set_light{name:<|"|>desk<|"|>}<tool_call|>', {}),
        ("gemma4", f"<tool_call>{BARE}</tool_call>", {}),
        ("llama3", "<function=set_light>{}</function>", {}),
        ("llama3", BARE, {"tools": TOOLS, "tool_choice": "none"}),
    ],
)
def test_a_call_is_not_spoken_while_no_tool_may_be_called(family, text, fields):
    assert dictate(family, f"One moment.\n{text}", **fields)[:2] == ("One moment.\n", [])
    with pytest.raises(RequestError, match="none may be called"):
        dictate(family, text, **fields)


def test_without_tools_json_is_text_and_so_is_markup_that_the_client_asks_for():
    assert dictate("llama3", BARE)[:2] == (BARE, [])
    text = f"<tool_call>{BARE}</tool_call>"
    assert dictate("qwen3", text, system="Write calls between <tool_call> tags.")[:2] == (text, [])


@families
def test_an_answer_that_begins_with_a_tools_name_goes_on_under_the_grammar(family):
    assert dictate(family, "set_light the desk", TOOLS)[:3] == ("", [], "the desk")
    assert dictate(family, "set_light(level='high')", TOOLS)[:3] == ("", [], "'high')")
    assert dictate(family, "set_light_colour()", TOOLS).calls == [("set_light_colour", {})]
    assert dictate(family, "GetState{}", TOOLS).calls == [("home__GetState", {})]
    assert dictate(family, '[weather(level=1), set_light(name="desk")]', TOOLS).calls == [
        ("weather", {"level": 1}),
        DESK,
    ]


def test_after_a_result_a_tools_name_may_begin_a_sentence():
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "set_light"}}]}
    messages = [{"role": "user", "content": "Go"}, call, {"role": "tool", "content": "ok"}]
    assert dictate("qwen3", "set_light worked.", TOOLS, messages=messages)[:2] == ("set_light worked.", [])


@pytest.mark.parametrize(
    "text",
    [
        "set_light(name=7, level='5', domain=light)",
        "set_light name: 7 level: 5, domain:light",
        '{"name": "set_light", "arguments": "{\\"name\\": \\"7\\", \\"level\\": 5, \\"domain\\": [\\"light\\"]}"}',
    ],
)
def test_values_get_the_types_of_the_schema(text):
    assert parse(text) == ("", [("set_light", {"name": "7", "level": 5, "domain": ["light"]})])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('put_light(name="desk")', "not offered.*set_light"),
        ('{"name": "lamp", "parameters": {}}', "not offered"),
        ('set_light(colour="red")', "'colour' is not expected"),
        ('set_light(name="de', "cannot be read"),
        ("set_light the desk", "cannot be read"),
        ("set_light(level=1e999)", "cannot be read"),
        ('<invoke name="set_light">\n<parameter name="name">desk</parameter>\n</invoke>', "cannot be read"),
        ("set_light(domain=" + "[" * 99, "cannot be read"),
    ],
)
def test_what_cannot_become_a_call_is_an_error(text, cause):
    spoken, error = parse(text)
    assert not spoken
    with pytest.raises(RequestError, match=cause):
        raise error


def test_what_gemma_really_wrote():
    """Where the grammar stops a recorded answer, nobody knows how the model would go on, so it counts as not right."""
    verdict = runpy.run_path(str(shared("tools/score_commands.py")))["verdict"]
    houses = json.loads(shared("home-commands/houses.json").read_text())
    commands, answers = (
        [json.loads(line) for line in shared(f"home-commands/{name}.jsonl").read_text().splitlines()]
        for name in ("commands", "calls-as-text")
    )
    counts = collections.Counter()
    for answer in answers:
        command = next(each for each in commands if each["id"] == answer["command"])
        house = houses[command["house"]]
        try:
            steered = dictate("gemma4", answer["text"], house["tools"])[:2]
        except RequestError as error:
            steered = parse(answer["text"], house["tools"])[0], error
        for way, (spoken, calls) in {"steered": steered, "parsed": parse(answer["text"], house["tools"])}.items():
            assert not spoken
            counts[way] += answer["times"] * (
                isinstance(calls, list) and bool(calls) and verdict(command, house["system"], calls) == "right"
            )
    print(counts)
    assert sum(answer["times"] for answer in answers) == 127 and min(counts.values()) >= 59
