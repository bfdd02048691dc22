import numpy as np
import pytest

from edge.api.errors import RequestError
from edge.api.request import Request
from edge.engine.sampler import Sampler

CHANCES = np.array([0.05, 0.5, 0.15, 0.3])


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
