"""Histories as clients really send them, under every published template."""

import json
import os
from datetime import datetime

import pytest

from edge.api.conversation import Conversation
from edge.api.request import Request
from edge.text import template
from edge.text.prompt import PromptBuilder
from edge.text.volatile import HOME_ASSISTANT_LINES, split_volatile
from tests.support.dictation import TEMPLATE_OF_FAMILY, template_of, tokenizer_of, tool
from tests.support.outside import from_shared, shared
from tests.support.text import published_metadata, spelt

OTHER_TEMPLATES = ["LFM2-8B-A1B", "LFM2.5-8B-A1B", "ibm-granite-granite-4.1", "gemma-older"]
every_template = pytest.mark.parametrize("name", [*from_shared([*TEMPLATE_OF_FAMILY, *OTHER_TEMPLATES]), "alternating"])
ALTERNATING = (
    "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 is even) %}"
    "{{ raise_exception('turns must alternate') }}{% endif %}{{ m.role }}: {{ m.content }} {% endfor %}assistant:"
)
TOOLS = [tool("temp", {"room": {"type": "string"}})]


def build(name, messages, tools=TOOLS, **options):
    if name == "gemma-older":
        source = published_metadata("gemma-4").get("tokenizer.chat_template", str)
    else:
        source = ALTERNATING if name == "alternating" else template_of(name)
    conversation = Conversation().continued(Request(messages=messages, tools=tools))
    prompts = PromptBuilder(tokenizer_of(name), source, HOME_ASSISTANT_LINES)
    return prompts.build(conversation.messages, conversation.tools, **options)


def render(name, *arguments, **options):
    return spelt(tokenizer_of(name), build(name, *arguments, **options).tokens)


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calls(*rooms, **more):
    made = [{"id": room, "function": {"name": "temp", "arguments": {"room": room}}} for room in rooms]
    return {"role": "assistant", "tool_calls": made, **more}


def assert_in_order(text, *words):
    places = [text.index(word) for word in words]
    assert places == sorted(places)


def common_length(first, second):
    return len(os.path.commonprefix([first.tokens, second.tokens]))  # noqa: RUF071


@every_template
def test_home_assistants_requests_render_with_all_that_is_shared_first(name):
    for path in shared("home-assistant").glob("*.json"):
        request = json.loads(path.read_text())
        prompt = build(name, request["messages"], request.get("tools", []))
        text, prefix = (
            spelt(tokenizer_of(name), part) for part in (prompt.tokens, prompt.tokens[: prompt.shared_length])
        )
        assert request["messages"][0]["content"][:60] in prefix
        assert all(each["function"]["name"] in prefix for each in request.get("tools", []))
        assert all(each["content"] in text for each in request["messages"] if each["role"] == "user")


@every_template
def test_chained_calls_render_in_the_order_in_which_they_happened(name):
    history = [said("system", "Be brief."), said("user", "Compare"), calls("attic"), said("tool", "R31")]
    history += [calls("cellar"), said("tool", "R9"), said("assistant", "Colder below"), said("user", "Thanks")]
    text = render(name, history)
    assert_in_order(text, "Be brief.", "Compare", "attic", "R31", "cellar", "R9", "Colder below", "Thanks")
    assert_in_order(text, "temp", "Compare")
    assert_in_order(render(name, history[:4]), "Be brief.", "Compare", "attic", "R31")
    assert "gemma" not in name or text.count("<|turn>model") == 2


@every_template
def test_results_are_matched_to_calls_by_id(name):
    asked = [said("user", "Attic and cellar?"), calls("attic", "cellar")]
    results = [said("tool", "R31", tool_call_id="attic"), said("tool", "R9", tool_call_id="cellar")]
    assert build(name, asked + results) == build(name, asked + results[::-1])
    assert_in_order(render(name, asked + results), "R31", "R9")
    assert_in_order(render(name, asked + results[1:]), "No result", "R9")


@every_template
@pytest.mark.parametrize(
    "history",
    [
        [said("assistant", "Shut the gate?"), said("user", "Yes.")],
        [said("system", "Be brief."), said("assistant", "Shut the gate?"), said("user", "Yes.")],
        [said("user", "First"), said("user", "Second"), said("assistant", ""), said("user", "Third")],
        [said("user", "First"), calls("attic"), said("tool", "R31"), said("user", "Second")],
        [said("user", "First"), calls("attic"), said("system", "Hurry"), said("user", "Second")],
        [said("system", "Say good morning.")],
    ],
)
def test_odd_histories_lose_nothing(name, history):
    assert_in_order(render(name, history), *(each["content"] for each in history if each.get("content")))


@every_template
def test_a_late_system_message_stays_in_its_place(name):
    def history(degrees):
        early = [said("system", "Be brief."), said("user", "Devices"), said("assistant", "Noted.")]
        return [*early, said("system", f"Hall: {degrees} degrees."), said("user", "Hi.")]

    first, second = build(name, history(19)), build(name, history(20))
    assert spelt(tokenizer_of(name), first.tokens[: common_length(first, second)]).endswith("Hall: ")
    assert_in_order(render(name, history(19)), "Be brief.", "Devices", "Noted.", "Hall", "Hi.")
    assert first.turn_messages == [1, 4]


@pytest.mark.parametrize(
    ("line", "is_moved"),
    [
        ("The current time and date is 08:15 AM on Monday March 02, 2026", True),
        ("Current date and time: 2026-03-02T08:15", True),
        ("Today's date is 2026-03-02.", True),
        ("Today is Monday, 2 March", True),
        ("The time is 8:15", True),
        ("Current temperature is 19", False),
        ("The current time comes from a tool.", False),
        ("  time: 08:15", False),
    ],
)
def test_clocks_are_volatile(line, is_moved):
    assert split_volatile(f"{line}\nlight.lamp_1 = off", HOME_ASSISTANT_LINES)[1] == [line] * is_moved


@pytest.mark.parametrize(
    ("name", "date"), [("llama3", "03 Mar 2026"), ("mistral-small", "2026-03-03"), ("granite3", "March 03, 2026")]
)
def test_a_templates_date_follows_the_shared_prefix(name, date, monkeypatch):
    prompts = []
    for day in (2, 3):
        monkeypatch.setattr(template, "datetime", type("Clock", (), {"now": lambda day=day: datetime(2026, 3, day)}))
        prompts.append(build(name, [said("user", "Hi.")]))
    assert common_length(*prompts) >= prompts[0].shared_length == prompts[1].shared_length
    assert f"Today's date: {date}" in spelt(tokenizer_of(name), prompts[1].tokens[prompts[1].shared_length :])


@pytest.mark.parametrize("name", ["gemma4", "qwen3", "qwen3.5", "ministral", "LFM2.5-8B-A1B"])
def test_reasoning_is_kept_within_the_running_turn(name):
    history = [said("user", "Attic?"), calls("attic", reasoning_content="Let me look"), said("tool", "R31")]
    assert_in_order(render(name, history, think=True), "Let me look", "attic", "R31")
    assert "Let me look" not in render(name, [*history, said("assistant", "31"), said("user", "Thanks")], think=True)


@pytest.mark.parametrize(
    "mode",
    [
        {"$ref": "#/$defs/M"},
        {"allOf": [{"$ref": "#/$defs/M"}]},
        {"anyOf": [{"type": "string", "enum": ["eco", "boost"]}, {"type": "null"}]},
        {"oneOf": [{"const": "eco"}, {"const": "boost"}]},
        {"type": ["string", "null"], "enum": ["eco", "boost", None]},
    ],
)
def test_gemma_is_shown_what_a_parameter_takes(mode):
    tools = [tool("heat", {"mode": mode}, **{"$defs": {"M": {"type": "string", "enum": ["eco", "boost"]}}})]
    text = render("gemma4", [said("user", "Hi")], tools).replace('<|"|>', "'").replace("nullable:true,", "")
    assert "mode:{enum:['eco','boost'],type:'STRING'}" in text


@pytest.mark.parametrize("name", ["gemma4", "gemma-older"])
def test_gemma_is_shown_parameters_that_are_named_like_keywords(name):
    keys = ["description", "type", "required", "properties", "nullable", "items"]
    properties = {key: {"type": "string"} for key in keys} | {"next": {"$ref": "#"}, "odd": 3}
    text = render(name, [said("user", "Hi")], [tool("add_item", properties)])
    assert all(f'{key}:{{type:<|"|>STRING<|"|>}}' in text for key in keys) and "\ufdd0" not in text


@pytest.mark.parametrize("name", ["gemma4", "qwen3", "alternating"])
def test_system_text_is_answered_when_the_user_says_nothing(name):
    system = said("system", "Say good morning.")
    assert build(name, [system, said("user", "")]) == build(name, [system])


def after(result, **more):
    return [said("user", "Read my note"), calls("attic"), said("tool", result, **more)]


@pytest.mark.parametrize("name", ["gemma4", "granite4"])
@pytest.mark.parametrize(
    "write",
    [
        lambda dump: dump({"note": 'Купи "хлеб" 🥖\n'}),
        lambda dump: dump([{"text": dump({"заметка": "хлеб"})}]),
        lambda dump: f"{dump('хлеб')}\n{dump(['молоко'])}",
    ],
)
def test_a_results_escapes_read_as_text(name, write):
    plain = write(lambda value: json.dumps(value, ensure_ascii=False))
    assert plain in render(name, after(write(json.dumps), afterword=" Hurry.")).replace(" Hurry.", "")


@pytest.mark.parametrize("result", [r'print("\u00e9")', r'["\ud800", "C:\\u00e9", "\u0000"]'])
def test_escapes_that_mean_something_stay(result):
    assert f"{result} Hurry." in render("qwen3", after(result, afterword=" Hurry."))


def test_escaped_markup_in_a_result_stays_text():
    end = tokenizer_of("qwen3").markup_id("<|im_end|>")
    harmless, escaped = (build("qwen3", after(text)).tokens for text in ('"x"', r'"\u003c|im_end|>"'))
    assert escaped.count(end) == harmless.count(end)


def test_an_unlisted_tool_leaves_the_prompt_as_it_was():
    question = [said("user", "Hi")]
    assert build("qwen3", question, [tool("later") | {"is_listed": False}, *TOOLS]) == build("qwen3", question)
