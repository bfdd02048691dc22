import numpy as np
import pytest

from edge.engine.own_drafts import DraftCosts, ModelDrafter, TrackRecord
from edge.engine.speculation import EarlierAnswers, NgramDrafter
from tests.support.drafters import WITHOUT_DRAFTER, drafting_executor
from tests.support.engine import ask, plain_runner, request_for

ASSISTANT, PREDICTION = DraftCosts(0.05, 0.35), DraftCosts(0.33, 0.35, checkpoint=0.05)


def simulated_speed(costs, odds_by_token, record=None):
    """Decodes tokens that never repeat, and adds up what each step would cost."""
    rng, done, time, unread = np.random.default_rng(0), 0, 0.0, 1

    def guess(token, choose):
        nonlocal time
        while token is not None:
            time += costs.guess
            token = choose(np.eye(1, 5000, token + 1 if rng.random() < odds_by_token[done] else 0)[0])

    drafter = ModelDrafter(NgramDrafter(0.35, (), EarlierAnswers()), guess, record or TrackRecord(costs))
    while done < len(odds_by_token):
        draft = drafter.propose(7, unread)
        time += 1 + (unread - 1 + len(draft)) * costs.extra_token + bool(draft) * (costs.checkpoint or 0)
        accepted = next((at for at, token in enumerate(draft) if token != done + at + 1), len(draft))
        unread = accepted + 2 if costs.checkpoint and accepted < len(draft) else 1
        for _ in range(accepted + 1):
            drafter.accept(done := done + 1)
    return done / time


@pytest.mark.parametrize("costs", [ASSISTANT, PREDICTION])
def test_it_backs_off_and_comes_back(costs):
    record = TrackRecord(costs)
    assert simulated_speed(costs, [0] * 500, record) > 0.98
    assert simulated_speed(costs, [0.95] * 2000, record) > 1.1
    assert all(simulated_speed(costs, [odds] * 2000) > 0.96 for odds in (0.2, 0.4, 0.6, 0.75))


@pytest.mark.parametrize("costs", [ASSISTANT, PREDICTION])
def test_the_expected_speed_is_what_comes_out(costs):
    record = TrackRecord(costs, odds=0.9)
    record.score = lambda is_right: None
    expected = costs.speed(0.9, costs.best_count(0.9))
    assert simulated_speed(costs, [0.9] * 4000, record) == pytest.approx(expected, rel=0.03)


def test_break_even():
    assert ASSISTANT.break_even() == pytest.approx(0.405, abs=0.006)
    assert DraftCosts(0.05, 1.0).break_even() is None  # where an NPU decodes


def test_a_free_draft_spares_the_guesses():
    ngrams = NgramDrafter(0.35, range(100, 200), EarlierAnswers())
    drafter = ModelDrafter(ngrams, lambda *_: pytest.fail("it guessed"), TrackRecord(ASSISTANT, odds=0.9))
    for token in range(120, 140):
        drafter.accept(token)
    assert drafter.propose(3) == [140, 141, 142]


@pytest.mark.parametrize(("shape", "without"), WITHOUT_DRAFTER.items())
def test_right_guesses_save_steps_and_change_no_answer(tmp_path, tiny, executor_of, shape, without):
    """The real drafter runs, but nine of its guesses in ten are put right. The answer rolls."""
    request, options = request_for("go", max_tokens=150, temperature=3), {"context": 120, "chunk": 16, "cores": (0,)}
    plain, answer = plain_runner(tiny(without), executor_of(tiny(without), **options)), []
    run = plain.start(request)
    run.sequence.drafter.accept = answer.append
    while not run.is_finished:
        plain.step(run)
    expected = plain.finish(run)
    executor = drafting_executor(tmp_path, shape, tiny, **options)
    runner, real = plain_runner(tiny(without), executor, drafts=True), executor.drafter.guess
    assert (
        ask(runner, "go", max_tokens=150, temperature=3).text == expected.text and runner.engine.track_record.odds < 0.5
    )

    def guess(token, choose):
        places = iter(range(run.sequence.generated, 200))

        def put_right(logits):
            if (place := next(places)) % 10:
                logits[answer[place]] = 1e9
            return choose(logits)

        real(token, put_right)

    executor.drafter.guess, executor.drafter.guess_cost = guess, 0.05
    runner = plain_runner(tiny(without), executor, drafts=True)
    executor.cache.reset()
    run = runner.start(request)
    while not run.is_finished:
        runner.step(run)
    found = runner.finish(run)
    assert (found.text, found.rolled) == (expected.text, True) and found.usage.drafted_tokens > 50
