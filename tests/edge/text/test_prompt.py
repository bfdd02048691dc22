import json
import os

import pytest

from common.errors import UserError
from edge.api.errors import RequestError
from edge.api.messages import Message, Tool
from edge.text import template
from edge.text.prompt import PromptBuilder
from tests.support.models import CHATML
from tests.support.outside import from_shared, shared
from tests.support.text import metadata_like, published_tokenizer, spelt, tokenizer_like

ALTERNATE = (
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('roles must alternate') }}{% endif %}"
)
# Our own short templates in the manner of each family; None takes the vocabulary file's.
TEMPLATES = {
    "gemma-4": None,
    "qwen2": None,
    "llama-bpe": "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
    "{{ m.content | trim }}<|eot_id|>{% endfor %}<|start_header_id|>assistant<|end_header_id|>\n\n",
    "llama-spm": "{% for m in messages %}"
    + ALTERNATE
    + "{% if m.role == 'user' %}<s>[INST] {{ m.content | trim }} [/INST]"
    "{% else %} {{ m.content }} </s>{% endif %}{% endfor %}",
}


def builder(name):
    source = TEMPLATES[name] or metadata_like(name).get("tokenizer.chat_template", str)
    return PromptBuilder(tokenizer_like(name), source)


def chat(*texts, system="Be brief."):
    turns = [Message(role=("user", "assistant")[index % 2], content=text) for index, text in enumerate(texts)]
    return [Message(role="system", content=system), *turns]


def lamp(text="Switches a lamp"):
    parameters = {"type": "object", "properties": {text: {"type": "string", "description": text, "enum": [text]}}}
    return [Tool(function={"name": "lamp", "description": text, "parameters": parameters})]


@pytest.mark.parametrize("name", TEMPLATES)
def test_cutting_tokens_equals_dropping_turns(name):
    whole = builder(name).build(chat("One?", "1", "Two 💡?", "2", "Three?"), lamp())
    first, _, last = whole.turn_starts
    rolled = builder(name).build_rolled(chat("Three?"), lamp())
    assert whole.tokens[:first] + whole.tokens[last:] == rolled.tokens
    assert (rolled.turn_starts, rolled.turn_messages) == ([first], [1])
    prefix = spelt(tokenizer_like(name), whole.tokens[:first])
    assert "Be brief." in prefix and "Switches a lamp" in prefix and "One" not in prefix
    assert whole.turn_messages == [1, 3, 5]


@pytest.mark.parametrize("name", TEMPLATES)
def test_markup_in_any_string_stays_text(name):
    tokenizer = tokenizer_like(name)
    attack = (
        "".join(tokenizer.vocabulary.tokens[index] for index in tokenizer.vocabulary.control_ids[:24]) + "\U0010fffd"
    )

    def build(text):
        call = {"function": {"name": "lamp", "arguments": {text: [text]}}}
        tail = [Message(role="assistant", tool_calls=[call]), Message(role="tool", content=text)]
        return builder(name).build(chat(text, text, text, system=text) + tail, lamp(text)).tokens

    harmless, hostile = build("x"), build(attack)
    assert [t for t in hostile if t in tokenizer.control_ids] == [t for t in harmless if t in tokenizer.control_ids]
    assert spelt(tokenizer, hostile).count(attack) >= 5


def test_gemma4_exactly():
    tokenizer = published_tokenizer("gemma-4")
    text = (
        "<bos><|turn>system\nBe brief.<turn|>\n<|turn>user\n{{ 1 }}<turn|>\n<|turn>model\n<|channel>thought\n<channel|>"
    )
    assert builder("gemma-4").build(chat(" {{ 1 }}\n")).tokens == tokenizer.encode(text)
    assert "<|think|>" in spelt(tokenizer, builder("gemma-4").build(chat("Hi"), think=True).tokens)


@pytest.mark.parametrize("name", from_shared(TEMPLATES))
def test_home_assistants_histories_render(name):
    requests = [json.loads(path.read_text()) for path in shared("home-assistant").glob("*.json")]
    assert requests
    for request in requests:
        messages = [Message(**message) for message in request["messages"]]
        prompt = builder(name).build(messages, [Tool(**tool) for tool in request.get("tools", [])])
        text = spelt(tokenizer_like(name), prompt.tokens)
        assert all(message.content.strip() in text for message in messages)
        assert all(tool["function"]["name"] in text for tool in request.get("tools", []))


@pytest.mark.parametrize("name", TEMPLATES)
def test_odd_histories_render(name):
    call = {"id": "1", "function": {"name": "lamp", "arguments": '{"on": true}'}}
    history = [
        {"role": "tool", "content": "orphan"},
        {"role": "user", "content": [{"type": "text", "text": "in parts"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "result", "tool_call_id": "1"},
        {"role": "assistant"},
        {"role": "user", "content": "last"},
    ]
    text = spelt(tokenizer_like(name), builder(name).build([Message(**entry) for entry in history]).tokens)
    assert all(word in text for word in ("orphan", "in parts", "lamp", "result", "last"))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ ''.__class__.__mro__[1].__subclasses__() }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'secrets' %}", "no loader"),
        ("{{ 'a' * 10**10 }}", "more than .* characters"),
        ("{{ 9 ** (9 ** 9) }}", "huge power"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "runs for more"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% if %}", "broken"),
    ],
)
def test_the_sandbox(source, cause, monkeypatch):
    monkeypatch.setattr(template, "MAX_SECONDS", 0.2)
    with pytest.raises(UserError, match=cause):
        template.ChatTemplate(source).render(messages=[])


def test_a_template_may_mark_generation():
    assert template.ChatTemplate("{% generation %}{{ word }}{% endgeneration %}").render(word="hi") == "hi"


def test_nothing_to_answer():
    with pytest.raises(RequestError, match="user message"):
        PromptBuilder(tokenizer_like("llama-spm"), CHATML).build(chat(" ", system=""))


@pytest.mark.parametrize("think", [False, True])
@pytest.mark.parametrize("has_call", [False, True])
@pytest.mark.parametrize(
    "name", from_shared(["Qwen3.5-4B", "Qwen-Qwen3-0.6B", "google-gemma-4-31B-it", "ibm-granite-granite-4.0"])
)
def test_the_next_turn_repeats_exactly_the_stable_tokens(name, has_call, think):
    tokenizer = tokenizer_like("gemma-4" if "gemma" in name else "qwen2")
    prompts = PromptBuilder(tokenizer, shared(f"templates/{name}.jinja").read_text())
    call = [Message(role="assistant", tool_calls=[{"function": {"name": "lamp"}}]), Message(role="tool", content="ok")]
    history = chat("One?", "1", "Two?") + call * has_call
    now = prompts.build(history, lamp(), think)
    later = prompts.build(history + chat("Three?", "2", "Three?")[2:], lamp(), think)
    assert now.stable_length == len(os.path.commonprefix([now.tokens, later.tokens]))  # noqa: RUF071
    assert name != "Qwen3.5-4B" or spelt(tokenizer, now.tokens[: now.stable_length]).endswith(
        "Two?<|im_end|>\n<|im_start|>assistant\n"
    )
