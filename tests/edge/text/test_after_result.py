"""After a tool's result comes a sentence, or another call."""

import pytest

from tests.edge.text.test_dialects import DESK, LIGHT, written
from tests.support.dictation import dictate

families = pytest.mark.parametrize("family", ["gemma4", "qwen3", "llama3", "ministral", "other"])
RESULT = '{"success": [{"name": "desk"}]}'
ROUND = [
    {"role": "assistant", "tool_calls": [{"function": {"name": "set_light", "arguments": DESK}}]},
    {"role": "tool", "content": RESULT},
]


def answer(family, text, rounds=1):
    return dictate(family, text, [LIGHT], messages=[{"role": "user", "content": "Go"}, *ROUND * rounds])


@families
def test_a_sentence_or_a_further_call_passes_and_silence_does_not(family):
    assert answer(family, "It is on: {1}")[:3] == ("It is on: {1}", [], "")
    assert answer(family, written(family, {"name": "hall"})).calls == [("set_light", {"name": "hall"})]
    assert not answer(family, "").has_ended and not answer(family, "\n").has_ended


@pytest.mark.parametrize("family", ["gemma4", "qwen3", "other"])
def test_the_result_cannot_be_echoed(family):
    assert answer(family, RESULT).unwritten == answer(family, "\n" + RESULT).unwritten.lstrip() == RESULT


@families
def test_the_same_call_is_made_at_most_once_more(family):
    again = written(family, DESK)
    assert answer(family, again).calls == [("set_light", DESK)]
    assert answer(family, again, rounds=2)[:2] == ("", [])
    assert answer(family, "Done." + again)[:2] == ("Done.", [])


@families
def test_a_runaway_call_that_the_limit_cuts_is_no_error(family):
    runaway = "Done." + written(family, {"name": "on and on and on"}).partition(" and on and")[0]
    assert not answer(family, runaway).is_in_call and dictate(family, runaway, [LIGHT]).is_in_call
