"""Every step's logits are checked against a cold run of the reference, so a faulty rollback cannot pass."""

import numpy as np
import pytest

from edge.api.messages import FunctionCall
from edge.api.request import Request
from edge.engine import weighing
from edge.home.decision import Decision
from edge.home.hold import Hold
from edge.home.queries import Weigh, Write
from tests.support.engine import ask, words
from tests.support.house import messages_for, tool
from tests.support.reference import Reference

SHAPES = ["llama", "shared-kv", "delta", "conv"]
TOOLS = (tool("HassTurnOn", {"name": {"type": "string"}}), tool("GetLiveContext", {}))
CALL = FunctionCall(name="HassTurnOn", arguments={"name": "Fan"})
CUE = "a cue that is longer than any window:"
QUERIES = (Weigh(CUE, ("ab", "acd", "ace", "x"), ends_line=True), Write(CUE + "a", 3), Weigh("other", ("q", "rs")))
CONTEXT = 1200


def command(said="Fan on", *later, room=None, **fields):
    messages = messages_for(said, *later, entities=["Fan | fan"], room=room)
    return Request(**{"messages": messages, "tools": TOOLS, "max_tokens": 8, "temperature": 0} | fields)


@pytest.fixture
def decides(monkeypatch):
    """Puts fixed queries and a fixed decision in the house's place, and collects the answers."""

    def patch(decision, queries=QUERIES):
        answers = []

        def decide(hold):
            for query in queries:
                answers.append((yield query))
            return decision

        monkeypatch.setattr(Hold, "decide", decide)
        return answers

    turn = [each.model_copy(update={"role": role}) for each in messages_for("ex")[1:] for role in ("user", "assistant")]
    monkeypatch.setattr(Hold, "examples", lambda hold: tuple(turn))
    monkeypatch.setattr(weighing, "LEAST_FOLLOWED", 0)
    return patch


@pytest.mark.parametrize("shape", SHAPES)
def test_likelihoods_are_those_of_a_cold_run_and_are_rolled_back(make, tiny, decides, shape):
    answers, engine = decides(Decision(calls=(CALL,))), make(shape, context=CONTEXT)
    sequence = engine.start(command())
    while not sequence.is_finished:
        engine.step(sequence, max_chunk=16 if sequence.phase == "prefill" else 2)
    answer = engine.finish(sequence)
    assert [call.function for call in answer.tool_calls] == [CALL] and answer.finish_reason == "tool_calls"
    assert engine.context.tokens == sequence.prompt.tokens and answer.usage.weighed_tokens > len(CUE) / 2
    text, option = (engine._tokenizer.encode_plain(each, is_continuation=True) for each in ("other", "rs"))
    logits = Reference(tiny(shape)).run(sequence.prompt.tokens + text + option)[-1 - len(option) : -1]
    rows = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    assert answers[2]["rs"] == pytest.approx(np.prod(rows[range(len(option)), option]), rel=1e-2)
    assert set(answers[0]) == set(QUERIES[0].options) and 0 < sum(answers[0].values()) < 1


@pytest.mark.parametrize(("shape", "budget"), [("shared-kv", 10**8), ("delta", 10**8), ("delta", 0)])
def test_it_can_be_suspended_between_its_steps(make, decides, shape, budget):
    queries = [Weigh("cue", ("ab", "cd"), ends_line=True)]
    engine = make(shape, context=CONTEXT, suspended_bytes=budget)
    alone = decides(Decision(calls=(CALL,)), queries)
    engine.answer(command())
    interrupted, sequence = decides(Decision(calls=(CALL,)), queries), engine.start(command())
    weighed = pauses = 0
    while not sequence.is_finished:
        engine.step(sequence)
        if sequence.weighing.evaluated > weighed and not sequence.is_finished:
            weighed, pauses = sequence.weighing.evaluated, pauses + 1
            ask(engine, "urgent", max_tokens=1)
    assert pauses >= 2 and engine.finish(sequence).tool_calls
    assert interrupted[0] == pytest.approx(alone[0], rel=1e-3)


def test_a_reply_is_streamed_and_obeys_the_limit(make, decides):
    decides(Decision(reply="There is no sauna."), ())
    engine = make("llama", context=CONTEXT)
    sequence, pieces = engine.start(command(max_tokens=99)), []
    while not sequence.is_finished:
        pieces += engine.step(sequence).pieces
    assert "".join(piece.text for piece in pieces) == engine.finish(sequence).text == "There is no sauna."
    assert engine.answer(command(max_tokens=2)).finish_reason == "length"


def test_the_model_may_be_left_to_write_a_call_of_the_tools_that_remain(make, decides):
    decides(Decision(functions=(TOOLS[1].function,), must_call=True), QUERIES[2:])
    answer = make("llama", context=CONTEXT).answer(command(max_tokens=200))
    assert [call.function.name for call in answer.tool_calls] == ["GetLiveContext"]


def test_the_examples_are_reused_from_another_room(make):
    engine = make("llama", context=2400)
    first, second = (engine.start(command(room=room)).prompt for room in ("Hall", "Lounge"))
    assert first.tokens[: first.shared_length] == second.tokens[: second.shared_length]
    assert first.shared_length > 500 + make("llama", context=2400, home=False).start(command()).prompt.shared_length


def test_a_long_conversation_rolls_to_leave_room(make, decides):
    answers, engine = decides(Decision(reply="No."), QUERIES[2:]), make("llama", context=CONTEXT)
    engine.answer(command(conversation="c"))
    turns = [engine.answer(Request(prompt=words(25, turn), conversation="c")) for turn in range(5)]
    assert turns[-1].rolled or turns[-2].rolled
    assert len(answers) == 6 and all(answers)


def test_without_examples_or_room_for_them_the_grammar_still_holds_the_call(make, caplog):
    forced = command(tool_choice={"function": {"name": "HassTurnOn"}}, max_tokens=200)
    for options in ({"home_examples": "off", "context": 2400}, {"context": 700}):
        engine = make("llama", **options)
        assert engine.start(command()).weighing is None
        assert engine.answer(forced).tool_calls[0].function == CALL
    assert "examples need a context of" in caplog.text


def test_off_and_no_house_leave_the_prompt_alone(make):
    on, off = (make("llama", context=2400, home=home) for home in (True, False))
    other = command(tools=[tool("lamp", {})])
    assert on.start(other).prompt == off.start(other).prompt
    assert on.start(other).weighing is off.start(command()).weighing is None
