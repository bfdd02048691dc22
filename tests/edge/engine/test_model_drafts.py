"""Drafts from a draft head or a draft model: when they are asked for, and that they change no answer."""

from types import SimpleNamespace

import numpy as np
import pytest

from edge.engine.speculation.acceptance import AcceptanceStats
from edge.engine.speculation.costs import StepCosts
from edge.engine.speculation.model_drafter import ModelDrafter
from edge.engine.speculation.ngrams import EarlierAnswers, NgramDrafter
from tests.support.drafters import WITHOUT_DRAFTER, drafting_executor, never_back_off, steps_costing
from tests.support.engine import SYSTEM, ask, plain_runner, request_for, words

CHEAP, DEAR, ON_AN_NPU = (0.05, 0.05), (0.3, 0.35), (0.1, 1.0)  # of a draft, and of a further token in a step


class Simulation:
    """Decodes tokens that never repeat, on a clock that only adds up costs. It is its own source of drafts."""

    def __init__(self, costs, knows_when_wrong=False):
        (self.draft_cost, self.extra_token), self.knows_when_wrong = costs, knows_when_wrong
        self.stats, self.time, self.rng = AcceptanceStats(StepCosts()), 0.0, np.random.default_rng(0)

    def catch_up(self, sequence, pending, seconds):
        return True

    def draft(self, sequence, choose):
        token = sequence.tokens[-1]
        while token is not None:
            self.time += self.draft_cost
            is_right = self.rng.random() < self.rate
            height = 5 if self.knows_when_wrong and not is_right else 20
            token = choose(height * np.eye(1, 3000, token + 1 if is_right else 0)[0])

    def speed(self, rate, count):
        self.rate, steps, tokens, started = rate, self.stats.steps, [0], self.time
        ngrams = NgramDrafter(steps, (), EarlierAnswers())
        drafter = ModelDrafter(SimpleNamespace(tokens=tokens), self, ngrams, self.stats, lambda: self.time)
        while len(tokens) <= count:
            draft = drafter.propose(steps.largest - 1)
            steps.record(1 + len(draft), seconds := 1 + len(draft) * self.extra_token)
            self.time += seconds
            for proposed in [*draft, None]:
                tokens.append(len(tokens))
                drafter.accept(tokens[-1])
                if proposed != tokens[-1]:
                    break
        return (len(tokens) - 1) / (self.time - started)


@pytest.mark.parametrize("costs", [CHEAP, DEAR, ON_AN_NPU])
@pytest.mark.parametrize("rate", [0, 0.1, 0.3, 0.5, 0.65])
def test_drafting_never_costs_more_than_two_percent(costs, rate):
    assert Simulation(costs).speed(rate, 300) > 0.98


@pytest.mark.parametrize(("costs", "gain"), [(CHEAP, 3), (DEAR, 1.15)])
def test_it_backs_off_and_comes_back(costs, gain):
    simulation = Simulation(costs)
    assert simulation.speed(0, 500) > 0.98 and simulation.speed(0.95, 2500) > gain
    simulation.speed(0, 100)
    assert simulation.speed(0, 1000) > 0.99  # what it has saved is not spent on probing


def test_the_expected_speed_is_what_comes_out():
    simulation = Simulation(CHEAP)
    assert simulation.speed(0.7, 2500) == pytest.approx(simulation.stats.speed(0.7), rel=0.06)
    assert simulation.stats.break_even() == pytest.approx(0.1, abs=0.011)


def test_a_round_ends_where_the_drafter_is_unsure():
    aware, unaware = (Simulation((0.05, 0.3), knows_when_wrong).speed(0.6, 2500) for knows_when_wrong in (True, False))
    assert aware > 1.15 * unaware


def test_a_long_match_spares_the_drafts():
    steps = steps_costing(0.2)
    source = SimpleNamespace(catch_up=lambda *_: pytest.fail("it was asked"))
    drafter = ModelDrafter(
        None, source, NgramDrafter(steps, range(100, 200), EarlierAnswers()), AcceptanceStats(steps), None
    )
    for token in range(120, 140):
        drafter.accept(token)
    assert drafter.propose(3) == [140, 141, 142]


@pytest.mark.parametrize(("shape", "without"), WITHOUT_DRAFTER.items())
def test_right_drafts_save_steps_and_change_no_answer(tmp_path, tiny, executor_of, shape, without):
    """The real drafter runs, but nine of its tokens in ten are put right. The answer rolls."""
    request, options = request_for("go", max_tokens=150, temperature=3), {"context": 120, "chunk": 16, "cores": (0,)}
    plain, answer = plain_runner(tiny(without), executor_of(tiny(without), **options)), []
    run = plain.start(request)
    run.sequence.drafter.accept = answer.append
    expected = plain.run_to_end(run)
    runner = plain_runner(tiny(without), drafting_executor(tmp_path, shape, tiny, **options), drafts=True)
    never_back_off(runner)
    source = runner.engine.speculator.source
    real = source.draft

    def draft(sequence, choose):
        places = iter(range(sequence.generated, 200))

        def put_right(logits):
            if (place := next(places)) % 10:
                logits[answer[place]] = 1e9
            return choose(logits)

        real(sequence, put_right)

    source.draft = draft
    found = runner.answer(request)
    assert (found.text, found.rolled) == (expected.text, True) and found.usage.drafted_tokens > 70


@pytest.fixture
def twin(tmp_path, tiny):
    """Its draft model is the model itself."""
    executor = drafting_executor(tmp_path, "twin", tiny, context=512, chunk=64)
    runner = plain_runner(tiny("shared-kv"), executor, drafts=True, prefix_cache_bytes=10**8)
    never_back_off(runner)
    live, read = runner.engine.speculator.source.live, []
    evaluate = live.evaluate
    live.evaluate = lambda tokens, **rest: (rest or read.extend(tokens), evaluate(tokens, **rest))[1]
    return runner, read


def test_a_draft_model_follows_the_answer_and_reuses_its_prefixes(twin):
    (runner, read), system = twin, f"{SYSTEM} {words(40)}"
    suppressed = list(runner.engine.tokenizer.vocabulary.suppressed_ids)
    source, right = runner.engine.speculator.source, []
    real = source.draft
    source.draft = lambda sequence, choose: real(sequence, lambda row: (row.put(suppressed, -np.inf), choose(row))[1])
    runner.engine.speculator.stats.score = lambda confidence, is_right: right.append(is_right)
    ask(runner, "one", system=system, temperature=0)
    assert len(read) > 200
    ask(runner, "two", system="something else", temperature=0)
    read.clear()
    ask(runner, "three", system=system, temperature=0)
    assert 0 < len(read) < 40 and len(right) > 10 and all(right)


def test_short_of_time_a_draft_model_reads_only_the_end_of_the_prompt(twin):
    runner, read = twin
    runner.engine.speculator.stats.credit = 1e-3
    ask(runner, "one", system=words(60), temperature=3)
    assert 0 < len(read) < 40
