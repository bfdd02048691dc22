"""Every step's logits are checked against a cold run of the reference, so a faulty rollback cannot pass."""

import math

import numpy as np
import pytest

from edge.api.conversation import Conversation
from edge.api.errors import ContextExceeded, UnfinishedCall
from edge.api.messages import FunctionCall, Message
from edge.api.request import Request
from edge.api.work import Complete, Generate, Preamble, Reply, Score
from tests.support.engine import ask, words
from tests.support.models import END
from tests.support.reference import Reference


def plain(*continuations):
    return dict.fromkeys(continuations, 0)


SHAPES = ["llama", "shared-kv", "delta", "conv"]
CONTEXT = 600
CALL = FunctionCall(name="lamp")
LAMP = [{"function": {"name": "lamp", "parameters": {"type": "object", "properties": {}}}}]
CUE = "a cue that is longer than any window:"
TALK = Conversation((Message(role="system", content="rules"), Message(role="user", content="fan on")))
PREAMBLE = Preamble(TALK, opening="so:")
QUERIES = (
    Score(PREAMBLE, CUE, plain("ab\n", "acd\n", "ace\n", "x\n")),
    Complete(PREAMBLE, CUE + "a", 3),
    Score(PREAMBLE, "other", plain("q", "rs")),
    Score(PREAMBLE, "", plain("q", "rs")),
)


def start(runner, work, reply, **fields):
    """Returns the run, and the list that its results go to."""
    results = []

    def strategy():
        for each in work:
            results.append((yield each))
        return reply

    return runner.start_strategy(strategy(), Request(prompt="fan on", **fields), TALK), results


@pytest.mark.parametrize("shape", SHAPES)
def test_scores_are_those_of_a_cold_run_and_are_rolled_back(make, tiny, shape):
    runner = make(shape, context=CONTEXT)
    run, results = start(runner, QUERIES, Reply(calls=(CALL,)))
    prompt = run.sequence.prompt.tokens
    while not run.is_finished:
        runner.step(run, max_chunk=16 if run.phase == "prefill" else 2)
    answer = runner.finish(run)
    assert [call.function for call in answer.tool_calls] == [CALL] and answer.finish_reason == "tool_calls"
    assert runner.engine.live.tokens == prompt and runner.held_text().endswith("so:")
    assert answer.usage.weighed_tokens > len(CUE) / 2 and answer.usage.prompt_tokens == len(prompt)
    for cue, result in (("other", results[2]), ("", results[3])):
        text, option = (runner.engine.tokenizer.encode_plain(each, is_continuation=True) for each in (cue, "rs"))
        logits = Reference(tiny(shape)).run(prompt + text + option)[-1 - len(option) : -1]
        rows = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        assert result["rs"] == pytest.approx(rows[range(len(option)), option].sum(), abs=1e-2)
    assert set(results[0]) == set(QUERIES[0].continuations) and 0 < sum(map(math.exp, results[0].values())) < 1


@pytest.mark.parametrize("shape", ["delta", "conv"])
def test_short_continuations_need_no_copy_of_recurrent_state_and_no_token_twice(make, shape):
    runner, queries = make(shape, context=CONTEXT), [Score(PREAMBLE, "cue", plain("ab\n", "acd\n", "ace\n", "x\n"))]
    run, _ = start(runner, queries, Reply())
    while run.phase == "prefill":
        runner.step(run)
    scorer, states = run.sequence, runner.engine.executor.memory._states
    with pytest.MonkeyPatch.context() as patch:
        for copying in ("read", "write"):
            patch.setattr(states, copying, lambda *_: pytest.fail("it copied"))
        while scorer.usage.weighed_tokens < len("cue") + len("abcdex") - 1:
            runner.step(run)
    assert runner.run_to_end(run).usage.weighed_tokens == len("cue") + len("abcdex")


def test_far_less_likely_continuations_cost_nothing_and_are_left_out(make):
    runner, options = make("llama", context=CONTEXT), tuple(f"{a}{b}x" for a in "abcdefg" for b in "ijk")
    costs, found = [], []
    for share in (0, 0.9):
        run, results = start(runner, [Score(PREAMBLE, "cue", plain(*options), share)], Reply())
        costs.append(runner.run_to_end(run).usage.weighed_tokens)
        found += results
    best = max(found[0].values())
    assert found[1] == pytest.approx({text: each for text, each in found[0].items() if each >= best + math.log(0.9)})
    assert len(found[1]) < len(found[0]) == len(options) and costs[1] <= costs[0]


def test_a_bonus_keeps_an_unlikely_continuation_in_the_search(make):
    runner, options = make("llama", context=CONTEXT), plain("aix", "bjx", "ckx")
    run, results = start(runner, [Score(PREAMBLE, "cue", options)], Reply())
    runner.run_to_end(run)
    worst = min(results[0], key=results[0].get)
    run, results = start(runner, [Score(PREAMBLE, "cue", options | {worst: 1000}, 0.5)], Reply())
    runner.run_to_end(run)
    assert list(results[0]) == [worst]


@pytest.mark.parametrize(("shape", "budget"), [("shared-kv", 10**8), ("delta", 10**8), ("delta", 0)])
def test_it_can_be_suspended_between_its_steps(make, shape, budget):
    queries = [Score(PREAMBLE, "cue", plain("ab\n", "cd\n"))]
    runner = make(shape, context=CONTEXT, suspended_bytes=budget)
    run, alone = start(runner, queries, Reply())
    runner.run_to_end(run)
    run, interrupted = start(runner, queries, Reply(calls=(CALL,)))
    scored = pauses = 0
    while not run.is_finished:
        runner.step(run)
        if not run.is_finished and run.sequence.usage.weighed_tokens > scored:
            scored, pauses = run.sequence.usage.weighed_tokens, pauses + 1
            ask(runner, "urgent", max_tokens=1)
    assert pauses >= 2 and runner.finish(run).tool_calls
    assert interrupted[0] == pytest.approx(alone[0], rel=1e-3)


def test_a_reply_needs_no_model_is_streamed_and_obeys_the_request(make):
    runner, reply = make("llama"), Reply("There is no sauna.")
    run, _ = start(runner, (), reply)
    assert "".join(piece.text for piece in runner.step(run).pieces) == runner.finish(run).text == reply.text
    assert runner.engine.executor.evaluated == 0
    assert runner.run_to_end(start(runner, (), reply, max_tokens=2)[0]).finish_reason == "length"
    assert runner.run_to_end(start(runner, (), reply, stop=" no")[0]).text == "There is"


def test_the_usage_of_scoring_and_generating_adds_up(make):
    runner, request = make("llama", context=CONTEXT), Request(prompt="x", max_tokens=5)
    run, results = start(runner, [QUERIES[2], Generate(request, TALK)], Reply("More."))
    answer = runner.run_to_end(run)
    assert answer.text == f"{results[1].text}\n\nMore." and answer.usage.completion_tokens == 5
    assert answer.usage.weighed_tokens and answer.usage.prompt_tokens > 2 * results[1].usage.prompt_tokens


def test_a_strategy_hears_that_a_preamble_is_too_long(make):
    def strategy():
        try:
            yield Score(Preamble(TALK, opening=words(200)), "", plain("a"))
        except ContextExceeded:
            return Reply("Too long.")

    runner = make("llama", context=CONTEXT)
    assert runner.run_to_end(runner.start_strategy(strategy(), Request(prompt="x"), TALK)).text == "Too long."


@pytest.mark.parametrize("is_unchecked", [True, False])
@pytest.mark.parametrize("ending", ["cancelled", "length"])
def test_calls_of_an_answer_that_is_cut_short_do_not_pass_the_strategy_by(make, ending, is_unchecked):
    runner = make("llama", context=1200, script="x")
    opening = runner.engine.tokenizer.encode("<tool_call>")

    def script():
        """Opens one call after another."""
        while True:
            yield from opening
            while run.sequence.parser.section == "call":
                yield END  # the grammar allows none, and writes the call

    runner.engine.executor.script = script()
    request = Request(prompt="x", tools=LAMP, max_tokens=200, temperature=0)
    run, _ = start(runner, [Generate(request, Conversation().continued(request), is_unchecked=is_unchecked)], Reply())
    while not run.sequence.parser.calls:
        runner.step(run)
    if ending == "cancelled":
        answer = runner.finish(run)
    else:
        run.sequence.max_tokens = run.sequence.generated + len(opening) + 2
        with pytest.raises(UnfinishedCall) as raised:
            runner.run_to_end(run)
        answer = raised.value.answer
    assert answer.finish_reason == ending and len(answer.tool_calls) == is_unchecked
