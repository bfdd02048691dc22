"""Raw prompts, and what is left of a conversation that has ended."""

import pytest

from tests.support.engine import SYSTEM, ask, words


@pytest.mark.parametrize("shape", ["llama", "shared-kv", "conv"])
def test_raw_prompts_of_any_length_are_reused_and_roll(make, shape):
    runner = make(shape, context=64)
    for text in ("<s>", "a", words(8), words(8)):
        answer = ask(runner, text, raw=True, system=None, max_tokens=3)
    assert answer.usage.cached_tokens == answer.usage.prompt_tokens - 1
    assert ask(runner, words(8), raw=True, system=None, max_tokens=30).rolled


def test_a_raw_answer_is_all_text(make):
    answer = ask(make(script=" so"), "and", raw=True, system=None)
    assert answer.text.endswith(" so") and answer.finish_reason == "stop"


def test_an_ended_conversation_leaves_only_its_system_text(make):
    runner = make(context=128)
    rolled = [ask(runner, words(4, turn), conversation="hall", max_tokens=2).rolled for turn in range(3)]
    ask(runner, "hi", conversation="porch", max_tokens=2)
    assert any(rolled) and [runner.end_conversation(name) for name in ("hall", "porch", "hall")] == [True, True, False]
    cache = runner.engine.live.cache
    assert not runner.engine.live.tokens and cache.take_rolled("hall") is None
    assert all((node.keys == node.tokens).all() for node in cache.nodes())
    assert len(SYSTEM) < ask(runner, words(4), conversation="hall", max_tokens=2).usage.cached_tokens < len(SYSTEM) + 25
