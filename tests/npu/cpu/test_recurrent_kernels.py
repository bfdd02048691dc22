"""Each instruction set's recurrent kernels against NumPy. `test_builds.py` runs this file on the other builds."""

from itertools import pairwise

import numpy as np
import pytest

from npu.cpu import abi
from npu.cpu.abi import Kind
from npu.cpu.library import Kernels, instruction_sets
from tests.npu.cpu.test_kernels import kernels_of, random, run

pytestmark = pytest.mark.parametrize("isa", instruction_sets())
TOKENS = 23
CUTS = [1, 3, 4, 17]  # steps of 1, 2, 1, 13 and 6 tokens


def sigmoid(x):
    return 1 / (1 + np.exp(-x.astype(np.float64)))


def test_gates(isa):
    gate, x = 5 * random(7, 1, 203), random(1, 7, 1, 203)[0]
    for name, expected in [("sigmoid", sigmoid(gate) * x), ("identity", gate * x)]:
        actual = run(kernels_of(isa), Kind.GATE, gate, x, number=abi.ACTIVATIONS[name])
        np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=1e-7)
    by_row = random(7, 1, 1)
    np.testing.assert_allclose(run(kernels_of(isa), Kind.ROW_GATE, x, by_row), sigmoid(by_row) * x, rtol=2e-6)


@pytest.mark.parametrize(("taps", "channels", "then_silu"), [(2, 5, False), (3, 64, False), (4, 2500, True)])
def test_convolution(isa, taps, channels, then_silu):
    inputs, weights = random(taps - 1 + TOKENS, 1, channels), random(taps, channels)

    def convolve(kernels, cuts):
        history = inputs[: taps - 1].copy()
        detail = abi.Convolution(weights.ctypes.data, history.ctypes.data, taps, then_silu)
        outputs = [run(kernels, Kind.CONVOLVE, step, detail=detail) for step in np.split(inputs[taps - 1 :], cuts)]
        assert np.array_equal(history, inputs[TOKENS:])
        return np.concatenate(outputs)

    expected = sum(weights[tap].astype(np.float64) * inputs[tap : tap + TOKENS] for tap in range(taps))
    whole = convolve(Kernels(isa, [0], False), [])
    np.testing.assert_allclose(whole, expected * sigmoid(expected) if then_silu else expected, rtol=2e-6, atol=2e-6)
    assert np.array_equal(convolve(kernels_of(isa), CUTS), whole)


@pytest.mark.parametrize(("key_heads", "heads", "size"), [(1, 1, 16), (2, 6, 48), (2, 2, 128)])
def test_delta_rule(isa, key_heads, heads, size):
    qkv, (beta, alpha) = random(TOKENS, 2 * key_heads + heads, size), 2 * random(2, TOKENS, heads)
    rates, bias, start = -np.geomspace(1e-3, 3, heads, dtype=np.float32), random(heads), random(heads, size, size)
    qkv[5], alpha[9], beta[11] = 0, 200, -200  # nothing to normalise; all is forgotten; nothing is learnt

    records = np.empty((TOKENS, key_heads + heads + 1, size), np.float32)

    def recur(kernels, cuts, tentative=(0,) * 5):
        strips = start.reshape(heads, size, -1, abi.STRIP).swapaxes(1, 2).copy()
        detail = abi.DeltaRuleOp(
            *(array.ctypes.data for array in (rates, bias, strips, records)), key_heads, heads, size
        )
        out = np.full((TOKENS, heads, size), np.nan, np.float32)
        steps = (np.split(array, cuts) for array in (qkv.reshape(TOKENS, 1, -1), beta, alpha, out))
        for a, b, c, step_out, counts in zip(*steps, pairwise([0, *tentative]), strict=False):
            run(kernels, Kind.DELTA_RULE, a, b, step_out, detail, counts, c=c.ctypes.data, factor=1e-6)
        kernels.fold(detail, tentative[-1])
        return out, strips.swapaxes(1, 2).reshape(start.shape)

    out, matrices = recur(Kernels(isa, [0], False), [])
    unit = qkv / np.sqrt((qkv.astype(np.float64) ** 2).sum(-1, keepdims=True) + 1e-6)
    for head in range(heads):
        matrix = start[head].astype(np.float64)
        for token in range(TOKENS):
            q, k = unit[token, [head % key_heads, key_heads + head % key_heads]]
            matrix *= np.exp(rates[head] * np.logaddexp(0, alpha[token, head] + bias[head]))
            matrix += np.outer(k, sigmoid(beta)[token, head] * (qkv[token, 2 * key_heads + head] - k @ matrix))
            np.testing.assert_allclose(out[token, head], q @ matrix / size**0.5, atol=3e-6)
        np.testing.assert_allclose(matrices[head], matrix, atol=1e-5)
    assert all(map(np.array_equal, recur(kernels_of(isa), CUTS), (out, matrices)))
    assert all(map(np.array_equal, recur(kernels_of(isa), CUTS, [1, 3, 1, 5, 11]), (out, matrices)))
