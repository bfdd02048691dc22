import numpy as np
import pytest

from edge.engine.speculation.costs import SAMPLE_LIFE, StepCosts
from edge.engine.speculation.drafter import MAX_DRAFT
from edge.engine.speculation.ngrams import EarlierAnswers, NgramDrafter
from tests.support.drafters import steps_costing
from tests.support.engine import ask


@pytest.mark.parametrize("shape", ["shared-kv", "llama"])
@pytest.mark.parametrize(
    "fields",
    [{"temperature": 0}, {"temperature": 0.3, "seed": 5}, {"temperature": 0.2, "repeat_penalty": 1.05}],
    ids=["greedy", "sampled", "penalised"],
)
def test_drafting_saves_steps_and_changes_no_answer(make, shape, fields):
    """The second answer is drafted from the first, and both roll."""
    plain, drafting = make(shape, context=120), make(shape, context=120, drafts=True)
    for limit in (150, 97):
        expected, answer = (ask(runner, "go", max_tokens=limit, **fields) for runner in (plain, drafting))
        assert (answer.text, answer.usage.completion_tokens, answer.rolled) == (expected.text, limit, True)
        assert drafting.engine.live.tokens == plain.engine.live.tokens
    assert answer.usage.drafted_tokens > 60 and drafting.engine.executor.steps < plain.engine.executor.steps - 60


@pytest.mark.parametrize("shape", ["delta", "conv"])
def test_a_rejected_draft_leaves_no_trace_in_recurrent_state(make, shape):
    """Another seed draws other tokens than the answer that the drafts come from."""
    plain, drafting = make(shape, context=120), make(shape, context=120, drafts=True)
    states = drafting.engine.executor.memory._states
    read, copies = states.read, []
    states.read = lambda *records: copies.append(1) or read(*records)
    for seed, temperature in [(1, 0), (1, 0), (2, 0.3), (3, 0.3)]:
        fields = {"max_tokens": 90, "seed": seed, "temperature": temperature}
        assert ask(drafting, "go", **fields).text == ask(plain, "go", **fields).text
    assert drafting.engine.executor.steps < plain.engine.executor.steps - 50
    assert drafting.engine.executor.evaluated > plain.engine.executor.evaluated + 10
    assert len(copies) <= 4 * 4  # for each prompt and answer, and none for a draft


def test_a_stop_inside_a_draft_leaves_no_later_token(make):
    plain, drafting = make(), make(drafts=True)
    text = ask(drafting, "go", max_tokens=60).text
    for runner in (plain, drafting):
        assert ask(runner, "go", max_tokens=60, stop=text[30:38]).text == text[: text.index(text[30:38])]
    assert drafting.engine.live.tokens == plain.engine.live.tokens


def drafts_along(drafter, tokens):
    return [(drafter.accept(token), drafter.propose(most=99))[1] for token in tokens]


def test_it_copies_from_the_prompt():
    drafter = NgramDrafter(steps_costing(0.35), range(100, 200), EarlierAnswers())
    drafts = drafts_along(drafter, range(120, 140))
    assert drafts[:2] == [[], []] and drafts[-1] == list(range(140, 140 + MAX_DRAFT))


def test_it_backs_off_when_its_guesses_fail_and_where_steps_are_dear():
    rng = np.random.default_rng(0)
    drafter = NgramDrafter(
        steps_costing(0.35), rng.integers(0, 6, 3000).tolist(), EarlierAnswers()
    )  # short matches abound, and foretell nothing
    assert sum(map(len, drafts_along(drafter, rng.integers(0, 6, 500).tolist()))) < 100
    dear = NgramDrafter(steps_costing(1), (), EarlierAnswers())
    assert not any(drafts_along(dear, [1, 2, 3] * 50))


def test_step_costs_are_measured_while_the_clock_rate_drifts():
    steps, rng, singles = StepCosts(), np.random.default_rng(0), 0
    for step in range(1000):
        size = min(steps.largest, int(rng.choice([2, 4])))
        is_disturbed = rng.random() < 0.05
        steps.record(size, (1 + step / 300) * {1: 1, 2: 1.05, 4: 1.3}[size] * (3 if is_disturbed else 1))
        singles += size == 1
    assert [steps.of(size) for size in (1, 2, 3, 4, 8)] == pytest.approx([1, 1.05, 1.175, 1.3, 1.7], abs=0.03)
    assert singles < 30


def test_a_size_that_looked_dear_is_tried_again():
    steps = steps_costing(2)
    for _ in range(SAMPLE_LIFE + 64):
        steps.record(1, 1)
    assert (steps.of(2), steps.largest) == (1, 2)
