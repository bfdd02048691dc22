"""What clients send beside the question."""

import pytest

from edge.api.errors import RequestError
from edge.api.parsing import parse_request
from edge.http import fields
from edge.http.fields import chat_fields, shared_fields
from tests.support.lamp import SCHEMA, TOOLS

HI = [{"role": "user", "content": "Hi."}]
BEGUN = [*HI, {"role": "assistant", "content": "Hel"}]
CALL = {"name": "lamp", "arguments": "{}"}
CALLED = [*HI, {"role": "assistant", "tool_calls": [{"id": "a", "function": CALL}]}]


def allowed(name):
    tools = [{"type": "function", "function": {"name": name}}]
    return {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": tools}}


def request(**body):
    body = {"messages": HI} | body
    return parse_request(chat_fields(body) | shared_fields(body))


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"top_k": -1}, {"top_k": 0}),
        ({"options": {"top_k": -1, "num_predict": -1, "seed": -1, "num_ctx": 8192}}, {"top_k": 0}),
        ({"max_tokens": 0, "stop": "", "n": 1, "logprobs": False, "logit_bias": {}, "function_call": "auto"}, {}),
        ({"max_tokens": 2**31, "stop": ["", "x"]}, {"max_tokens": 1 << 20, "stop": ["x"]}),
        ({"max_tokens": "-1", "top_k": "-1", "seed": "-1", "n": "1", "stop": "5"}, {"top_k": 0, "stop": "5"}),
        ({"schema": SCHEMA}, {"schema": SCHEMA}),
        ({"stop_sequences": ["x"], "truncate": False}, {"stop": ["x"], "truncate": False}),
        ({"messages": BEGUN, "continue_final_message": True, "add_generation_prompt": False}, {"messages": BEGUN}),
        (
            {"tools": [{"name": "ping"}, *TOOLS], "tool_choice": allowed("lamp")},
            {"tools": TOOLS, "tool_choice": "required"},
        ),
        ({"repetition_penalty": 1.1}, {"repeat_penalty": 1.1}),
        ({"priority": "Background"}, {"priority": "background"}),
        ({"options": {"priority": "interactive"}}, {"priority": "interactive"}),
        ({"priority": 0}, {}),
        ({"chat_template_kwargs": {"enable_thinking": True}}, {"think": True}),
        ({"reasoning": {"effort": "low"}}, {"think": True}),
        ({"reasoning_effort": "none"}, {}),
        ({"parallel_tool_calls": False}, {"parallel_tool_calls": False}),
        ({"response_format": {"type": "json_object", "schema": SCHEMA}}, {"schema": SCHEMA}),
        ({"response_format": {"type": "json_schema", "schema": SCHEMA}}, {"schema": SCHEMA}),
        ({"response_format": {"type": "json_schema", "json_schema": SCHEMA}}, {"schema": SCHEMA}),
        ({"response_format": {"type": "json_object"}}, {"schema": {"type": "object"}}),
        ({"guided_json": '{"type": "array"}'}, {"schema": {"type": "array"}}),
        ({"tools": [{"function": TOOLS[0]["function"] | {"type": "function"}, "cache": 1}]}, {"tools": TOOLS}),
        ({"tools": [{"type": "web_search"}, {"name": "lamp", "input_schema": SCHEMA}]}, {"tools": TOOLS}),
        ({"tool_choice": "any"}, {"tool_choice": "required"}),
        ({"tool_choice": {"type": "function", "name": "lamp"}}, {"tool_choice": {"function": {"name": "lamp"}}}),
    ],
)
def test_other_servers_spellings(sent, meant):
    assert request(**sent).model_dump() == parse_request({"messages": HI} | meant).model_dump()


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ({"ok": True}, '{"ok": true}'),
        ([{"id": 1, "text": "milk"}], '[{"id": 1, "text": "milk"}]'),
        ([], "[]"),
        ([{"type": "image", "camera": "drive"}], '[{"type": "image", "camera": "drive"}]'),
        ([{"id": 1, "type": "file"}, {"type": "refusal"}], '[{"id": 1, "type": "file"}, {"type": "refusal"}]'),
        ([{"type": "image_url", "image_url": {"url": "data:,"}}], fields.UNREADABLE),
        (False, "false"),
        ([{"type": "text", "text": "on", "cache_control": {}}], "on"),
    ],
)
def test_a_result_may_be_any_json(content, text):
    assert request(messages=[*CALLED, {"role": "tool", "content": content}]).messages[-1].content == text


def test_a_history_in_openais_older_form():
    old = [*HI, {"role": "assistant", "function_call": CALL}, {"role": "function", "name": "lamp", "content": "ok"}]
    _, call, result = request(messages=old).messages
    assert (call.tool_calls[0].function.name, result.role) == ("lamp", "tool")


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"functions": [{"name": "ping"}]}, "use `tools`"),
        ({"grammar": 'root ::= "a"'}, "JSON schema"),
        ({"logprobs": True}, "logprobs"),
        ({"options": {"logit_bias": {"1": 5}}}, "logit_bias"),
        ({"add_generation_prompt": False}, "new turn"),
        ({"messages": BEGUN, "continue_final_message": False}, "is continued"),
        ({"messages": BEGUN, "schema": SCHEMA}, "cannot be continued"),
        ({"conversation": "hall"}, "/v1/responses"),
        ({"tools": TOOLS, "tool_choice": allowed("ping")}, "allows 'ping'"),
        ({"tool_choice": {"type": "web_search"}}, "cannot be 'web_search'; give auto"),
        ({"max_tokens": "nan"}, "max_tokens"),
        ({"priority": "urgent"}, "interactive"),
        ({"messages": [3] * 400_000}, "400000 messages; send at most 4096"),
    ],
)
def test_what_changes_the_meaning_is_refused(sent, cause):
    with pytest.raises(RequestError, match=cause):
        request(**sent)


def test_a_history_of_too_many_messages_is_too_large():
    with pytest.raises(RequestError) as refusal:
        request(messages=[{"role": "user", "content": "hi"}] * 5000)
    assert refusal.value.code == "too_large"


def test_an_ignored_field_is_logged_once(caplog, monkeypatch):
    monkeypatch.setattr(fields, "_logged", set())
    for _ in range(2):
        request(options={"mirostat": 2, "num_ctx": 4096}, user="someone")
    assert caplog.messages == ["the field 'mirostat' of an HTTP request is ignored"]
