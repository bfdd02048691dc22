import json

import numpy as np
import pytest

from edge.api.conversation import Conversation
from edge.api.errors import RequestError
from edge.api.messages import Message
from edge.runner.conversations import Conversations
from tests.support.engine import REWRITING, SYSTEM, TOLERANCE, TOOLS, ask, plain_runner, request_for
from tests.support.models import CHATML


def test_warm_agrees_with_cold(make):
    warm = make()
    answers = [ask(warm, question) for question in ("what is a", "who is b, then, and where does he live", "what is a")]
    assert answers[0].text == answers[2].text != answers[1].text
    assert answers[1].text == ask(make(), "who is b, then, and where does he live").text
    assert answers[0].usage.cached_tokens == 0
    assert min(answer.usage.cached_tokens for answer in answers[1:]) > len(SYSTEM)


@pytest.mark.parametrize("first", [{}, {"cancel_after": 9}, {"max_tokens": 300}], ids=["done", "cancelled", "rolled"])
@pytest.mark.parametrize("second", [None, "b"])
def test_a_conversation_leaves_no_trace_in_another(make, first, second):
    runner = make()
    ask(runner, "the pin is 4711", conversation="a", **first)
    assert ask(runner, "the pin is", conversation=second).text == ask(make(), "the pin is").text
    assert runner.engine.executor.memory.start == 0


@pytest.mark.parametrize("shape", ["llama", "shared-kv", "wide-window", "windows-only"])
@pytest.mark.parametrize("template", [CHATML, REWRITING], ids=["plain", "rewriting"])
def test_a_conversation_goes_on_without_reading_anything_again(make, shape, template):
    runner, rolled = make(shape, template, context=400), []
    ask(runner, "hello", conversation="a", tools=TOOLS)
    prefix = runner.held_text().partition("hello")[0]
    for turn in range(24):
        before = runner.engine.executor.evaluated
        answer = ask(runner, f"question {turn:02}", conversation="a", system=None, max_tokens=20)
        assert runner.engine.executor.evaluated - before < 85  # this turn, and at most the last answer
        held = runner.held_text()
        assert held.startswith((prefix + "hello", prefix + "question"))
        rolled.append(answer.rolled)
    assert SYSTEM in prefix and "lamp" in prefix
    assert 3 < sum(rolled) <= runner.engine.executor.rolls and not all(rolled)


def test_an_answer_longer_than_the_context(make):
    runner = make(context=100)
    answer = ask(runner, "tell a story", conversation="a", max_tokens=300)
    assert (answer.rolled, answer.finish_reason, answer.usage.completion_tokens) == (True, "length", 300)
    assert SYSTEM in runner.held_text()
    assert ask(runner, "another", conversation="a").finish_reason == "length"


@pytest.mark.parametrize("shape", ["llama", "shared-kv", "wide-window", "delta"])
def test_when_one_turn_fills_the_context_its_question_stays(make, shape):
    runner = make(shape, context=130)
    ask(runner, "earlier", conversation="a", max_tokens=3)
    assert ask(runner, "tell of the sea", conversation="a", max_tokens=120).rolled
    assert f"{SYSTEM}<|im_end|>\n<|im_start|>user\ntell of the sea<|im_end|>" in runner.held_text()
    assert (
        runner.engine.executor.rolls > 3 and ask(runner, "tell of the sea", conversation="a").finish_reason == "length"
    )


@pytest.mark.parametrize("shape", ["shared-kv", "delta"])
def test_a_whole_history_stays_cheap_past_the_context_and_equals_a_cold_run(tiny, executor_of, shape):
    def engine_with(**options):
        return plain_runner(tiny(shape), executor_of(tiny(shape), context=512), REWRITING, **options)

    runner, messages, evaluated = engine_with(prefix_cache_bytes=10**8), [], 0
    for turn in range(40):
        messages.append({"role": "user", "content": f"question {turn}"})
        answer = ask(runner, None, messages=messages, max_tokens=10)
        evaluated += answer.usage.prompt_tokens - answer.usage.cached_tokens
        assert turn % 13 or answer.text == ask(engine_with(), None, messages=messages, max_tokens=10).text
        messages.append({"role": "assistant", "content": answer.text})
    whole = plain_runner(tiny(shape), executor_of(tiny(shape), context=4096)).start(
        request_for(None, messages=messages)
    )
    assert len(whole.sequence.tokens) > 3 * 512 and evaluated < 2.5 * len(whole.sequence.tokens)


def test_a_forgotten_conversations_rolled_cache_serves_no_namesake(make):
    runner = make(context=160)
    for _ in range(4):
        ask(runner, "again", conversation="a")
    assert runner.engine.executor.memory.start
    runner.conversations = Conversations()
    assert ask(runner, "again", conversation="a").text == ask(make(context=160), "again").text


def test_a_recurrent_model_prefills_only_what_is_new(make):
    """Its template rewrites each answer's start, as Qwen3.5's does."""
    runner, system = make("delta", REWRITING, context=600), SYSTEM + "\nYou are in area {}"
    first = ask(runner, "hello", system=system.format("Hall"), conversation="a").usage
    ask(runner, "unrelated", system="other")
    assert ask(runner, "more", system=None, conversation="a").usage.cached_tokens >= first.prompt_tokens - 2
    assert ask(runner, "hello", system=system.format("Attic")).usage.cached_tokens > len(SYSTEM)


def test_a_long_history_loses_its_oldest_whole_turns(make):
    runner = make()
    messages = [{"role": ("user", "assistant")[index % 2], "content": f"message {index}"} for index in range(41)]
    assert ask(runner, None, messages=messages).rolled
    system, oldest, *_ = runner.held_text().split("<|im_end|>\n")
    assert SYSTEM in system and oldest.startswith("<|im_start|>user\nmessage 3")


@pytest.mark.parametrize("shape", ["llama", "shared-kv"])
@pytest.mark.parametrize("kv", TOLERANCE)
def test_random_traffic_always_matches_the_reference(make, shape, kv):
    runner, rng = make(shape, REWRITING, context=140, kv=kv), np.random.default_rng(0)
    for _ in range(70):
        system = str(rng.choice([SYSTEM, SYSTEM + " well", "you", ""], p=[0.7, 0.1, 0.1, 0.1]))
        prompt = "".join(rng.choice(list("ab c"), rng.integers(1, 30))) + "?"
        name = rng.choice(["a", "b", None], p=[0.7, 0.2, 0.1])
        answer = ask(
            runner, prompt, rng.integers(1, 90), system=system, conversation=name, max_tokens=rng.integers(1, 40)
        )
        assert len(runner.engine.live.tokens) == runner.engine.executor.memory.length
        assert answer.finish_reason == "cancelled" or system in runner.held_text()
    assert runner.engine.executor.rolls > 5


@pytest.mark.parametrize(
    ("fields", "sizes"), [({"system": "x" * 300}, "317 .* 256"), ({"prompt": "x" * 300}, "313.* 256")]
)
def test_what_cannot_fit_is_refused_with_its_sizes(make, fields, sizes):
    runner = make()
    with pytest.raises(RequestError, match=sizes):
        ask(runner, **{"prompt": "hi"} | fields)
    assert ask(runner, "hi").text


def test_max_tokens_is_a_ceiling(make):
    answer = ask(make(script="fine"), "x" * 150, max_tokens=3000)
    assert (answer.text, answer.finish_reason, answer.rolled) == ("fine", "stop", False)


def test_cancelling_stops_between_chunks(make):
    runner = make()
    answer = ask(runner, "x" * 150, cancel_after=2)
    assert (answer.finish_reason, answer.text, runner.engine.executor.evaluated) == ("cancelled", "", 32)


def test_reasoning_markup_and_stop_strings(make):
    answer = ask(make(script="<think>hm</think>21 °C<|im_start|> 💡. More"), "hi", stop=".", max_tokens=99)
    assert (answer.reasoning, answer.text, answer.finish_reason) == ("hm", "21 °C 💡", "stop")


def test_no_call_is_opened_while_tools_are_off(make):
    runner = make(script="a<tool_call>b")
    answer = ask(runner, "light", tools=TOOLS, tool_choice="none")
    assert answer.text.endswith("b") and "<tool_call>" not in runner.held_text()


def test_a_tool_call_and_its_result(make):
    runner = make(context=600, script="<tool_call>")
    answer = ask(runner, "light", tools=TOOLS, conversation="a", max_tokens=99)
    assert (answer.text, answer.finish_reason, answer.tool_calls[0].function.name) == ("", "tool_calls", "lamp")
    ask(runner, None, messages=[{"role": "tool", "content": "it is on"}], conversation="a")
    assert "Result: it is on" in runner.held_text()


def test_a_conversation_keeps_the_reasoning_behind_a_call(make):
    runner = make(context=600, script="<think>hm</think><tool_call>")
    ask(runner, "light", tools=TOOLS, conversation="a", max_tokens=99)
    assert runner.conversations.get("a").messages[-1].reasoning == "hm"


@pytest.mark.parametrize("context", [256, 200])
def test_forced_tokens_are_fed_in_one_batch(make, context):
    """In the smaller context, the answer rolls inside a forced run."""
    runner = make(context=context, drafts=True)
    schema = {
        "enum": [
            f"{first} and a long tail that leaves the model no choice at all" * 2 + last
            for first in "ab"
            for last in "cd"
        ]
    }
    answer = ask(runner, "x" * 40, schema=schema, max_tokens=200)
    assert json.loads(answer.text) in schema["enum"] and answer.finish_reason == "stop"
    assert answer.usage.completion_tokens - answer.usage.drafted_tokens < 15 and answer.rolled == (context == 200)
    assert ask(runner, "hi", schema=schema, max_tokens=9).finish_reason == "length"


def test_tool_choice_is_honoured_and_a_cut_call_is_an_error(make):
    runner = make(context=600)
    assert ask(runner, "hi", tools=TOOLS, tool_choice="required", max_tokens=99).tool_calls[0].function.name == "lamp"
    assert not ask(runner, "hi", tools=TOOLS, tool_choice="none").tool_calls and "lamp" not in runner.held_text()
    with pytest.raises(RequestError, match="cut a tool call short"):
        ask(runner, "hi", tools=TOOLS, tool_choice="required", max_tokens=9)


def test_the_engine_recovers_from_a_failed_step(make, monkeypatch):
    runner = make()
    expected = ask(runner, "hi").text
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(runner.engine.executor, "run", lambda *step: (runner.engine.executor.memory.extend(1), 1 / 0))
        ask(runner, "something else")
    assert ask(runner, "hi").text == expected


def test_the_oldest_conversation_is_forgotten():
    conversations, history = Conversations(limit=2), Conversation((Message(role="user", content="hi"),))
    for name in "abac":
        conversations.put(name, history)
    assert [conversations.get(name) == history for name in "abc"] == [True, False, True]


def test_conversations_are_bounded_in_bytes():
    conversations, history = Conversations(max_bytes=2500), Conversation((Message(role="user", content="x" * 1000),))
    for name in "abc":
        conversations.put(name, history)
    assert [conversations.get(name) == history for name in "abc"] == [False, True, True]
