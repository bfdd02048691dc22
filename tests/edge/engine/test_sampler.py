import numpy as np
import pytest

from edge.api.errors import RequestError
from edge.api.request import Request
from edge.engine.sampler import PENALISED_TOKENS, Sampler
from npu.executor import TopTokens

CHANCES = np.array([0.05, 0.5, 0.15, 0.3])
REWARDS = {"repeat_penalty": 0.9, "presence_penalty": -0.5, "frequency_penalty": -0.5}


def sampler(suppressed=(), **options):
    return Sampler(
        Request(**{"prompt": "x", "temperature": 1, "top_k": 0, "top_p": 1, "seed": 1} | options), suppressed
    )


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-320}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, CHANCES**2),
        ({"top_k": 2}, [0, 5, 0, 3]),
        ({"top_k": 99}, CHANCES),
        ({"top_p": 0.9}, [0, 50, 15, 30]),
        ({"top_p": 0}, [0, 1, 0, 0]),
        ({"min_p": 0.5}, [0, 5, 0, 3]),
        ({"repeat_penalty": 2}, [5, 25, 15, 30]),
        ({"presence_penalty": np.log(2)}, [5, 25, 15, 30]),
        ({"suppressed": [1]}, [5, 0, 15, 30]),
    ],
)
def test_distribution(options, weights):
    chooser = sampler(**options)
    draws = [chooser.sample(np.log(CHANCES, dtype=np.float32), [1, 1]) for _ in range(3000)]
    shares = np.bincount(draws, minlength=4) / len(draws)
    np.testing.assert_allclose(shares, np.divide(weights, np.sum(weights)), atol=0.03)
    assert np.array_equal(shares > 0, np.array(weights) > 0)


def test_the_seed_decides():
    def draws(seed):
        chooser = sampler(seed=seed)
        return [chooser.sample(np.zeros(50, np.float32), []) for _ in range(9)]

    assert draws(-7) == draws(-7) != draws(7)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_broken_output_is_an_error_not_text(value):
    with pytest.raises(RequestError, match="not finite"):
        sampler().sample(np.array([0, value, 1], np.float32), [])


def test_the_frequency_penalty_counts_each_use():
    logits = np.array([1.0, 0.0], np.float32)
    chosen = [sampler(temperature=0, frequency_penalty=0.4).sample(logits.copy(), [0] * uses) for uses in (0, 2, 3)]
    assert chosen == [0, 0, 1]


def test_an_unwanted_token_is_chosen_only_when_a_grammar_leaves_no_other():
    (greedy := sampler(temperature=0)).suppress([1])
    masks = (None, np.array([1, 1, 0, 0], bool), np.array([0, 1, 0, 0], bool))
    assert [greedy.sample(np.log(CHANCES), [], mask) for mask in masks] == [3, 0, 1]


def test_a_broken_output_is_the_servers_fault():
    with pytest.raises(RequestError) as raised:
        sampler().sample(np.full(3, np.nan, np.float32), [])
    assert raised.value.code == "internal"


def chosen(chooser, logits, allowed=None):
    """Every token that 300 draws give."""
    return {chooser.sample(np.array(logits, np.float32), [], allowed) for _ in range(300)}


def test_without_a_seed_answers_differ():
    first, second = (sampler(seed=None) for _ in range(2))
    assert any(
        first.sample(np.zeros(50, np.float32), []) != second.sample(np.zeros(50, np.float32), []) for _ in range(20)
    )


def test_logits_beyond_the_vocabulary_are_never_chosen():
    assert chosen(Sampler(Request(prompt="x", temperature=1, seed=1), vocabulary_size=2), [0, 0, 9]) == {0, 1}


def test_unwanted_tokens_add_up():
    greedy = sampler(temperature=0)
    for token in (1, 3):
        greedy.suppress([token])
    assert greedy.sample(np.log(CHANCES), []) == 2


@pytest.mark.parametrize(("repeated", "rival"), [(4, 3), (0.8, 0.6), (-1, -1.5)])
def test_the_repeat_penalty_lowers_a_logit_of_either_sign(repeated, rival):
    logits = np.array([repeated, rival], np.float32)
    assert [sampler(temperature=0, repeat_penalty=2).sample(logits.copy(), history) for history in ([], [0])] == [0, 1]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("is_masked", [False, True])
def test_top_k_keeps_the_best_of_what_is_allowed(count, is_masked):
    logits = np.random.default_rng(0).permutation(2000) / 2000
    allowed = np.arange(2000) % 2 == 1 if is_masked else None
    best = [token for token in np.argsort(-logits) if allowed is None or allowed[token]][:count]
    assert chosen(sampler(top_k=count), logits, allowed) == set(best)


def test_a_min_p_of_one_keeps_the_best():
    assert chosen(sampler(min_p=1), [1, 0, 1]) == {0, 2}


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"temperature": 0}, 1),
        ({"top_k": 1}, 1),
        ({"top_k": 40, "repeat_penalty": 1.1, "presence_penalty": 0.5, "frequency_penalty": 0.5}, 40),
        ({"top_k": 0}, None),
        *(({"top_k": 40, name: value}, None) for name, value in REWARDS.items()),
    ],
)
def test_it_needs_only_the_top_logits_unless_any_token_could_win(options, count):
    top = sampler(**options).top_tokens([1, 2])
    assert (top and top.count) == count


def test_what_will_be_lowered_does_not_count_among_the_top_logits():
    request, history = Request(prompt="x", top_k=5, repeat_penalty=1), list(range(100, 200))
    (plain := Sampler(request, [7], vocabulary_size=300)).suppress([8])
    assert plain.top_tokens(history, [1]) == TopTokens(5, [[7, 8], [7, 8]], 300)
    penalising = Sampler(request.model_copy(update={"repeat_penalty": 1.1}), [7])
    rows = [[7, *(history + [1, 2][:drafted])[-PENALISED_TOKENS:]] for drafted in range(3)]
    assert penalising.top_tokens(history, [1, 2]).ignored == rows
    assert penalising.top_tokens([3], [4]).ignored == [[7, 3], [7, 3, 4]]
