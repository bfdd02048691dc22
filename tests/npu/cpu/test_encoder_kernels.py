"""Each instruction set's kernels for pictures against NumPy."""

import math

import numpy as np
import pytest

from npu.cpu import abi
from npu.cpu.abi import Kind
from npu.cpu.library import Kernels, instruction_sets

pytestmark = pytest.mark.parametrize("isa", instruction_sets())


def random(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def run(isa, kind, a, b=None, c=None, workers=2, **fields):
    """`a` is [rows, parts, size]."""
    out = np.full_like(a, np.nan)
    addresses = {name: x.ctypes.data for name, x in {"a": a, "b": b, "c": c, "out": out}.items() if x is not None}
    op = abi.Op(kind=kind, parts=a.shape[1], size=a.shape[2], **addresses, **fields)
    Kernels(isa, [0] * workers, False).run((abi.Op * 1)(op), abi.KernelStep(tokens=len(a)))
    return out


@pytest.mark.parametrize("shape", [(1, 1, 4), (61, 2, 72), (131, 3, 23)])
def test_attention_without_a_mask(isa, shape):
    queries, keys, values = (3 * random(seed, *shape) for seed in range(3))
    scores = np.einsum("qhd,khd->hqk", queries, keys, dtype=np.float64) * 0.3
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    expected = np.einsum("hqk,khd->qhd", shares / shares.sum(-1, keepdims=True), values)
    alone, shared = (run(isa, Kind.ATTEND_ALL, queries, keys, values, workers, factor=0.3) for workers in (1, 3))
    assert np.allclose(alone, expected, atol=2e-4) and np.array_equal(alone, shared)
    keys += 100 * random(3, *shape[1:])  # it changes no share, and must cost no precision
    alone, shared = (run(isa, Kind.ATTEND_ALL, queries, keys, values, each, factor=0.3, number=1) for each in (1, 3))
    error = np.linalg.norm(alone - expected) / np.linalg.norm(expected)
    assert (1e-3 if len(keys) > 1 else 0) <= error < 0.05 and np.array_equal(alone, shared)


def test_layer_norm_gelu_and_clamp(isa):
    x, gains, biases = 4 * random(0, 5, 1, 77) + 1, random(1, 77), random(2, 77)
    normed = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.1)
    assert np.allclose(run(isa, Kind.LAYER_NORM, x, gains, biases, factor=0.1), normed * gains + biases, atol=1e-5)
    by_tanh = x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    assert np.allclose(run(isa, Kind.GELU, x), by_tanh, atol=3e-6)
    assert np.allclose(run(isa, Kind.GELU, x, number=1), x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)), atol=3e-6)
    x[0, 0, 0] = np.nan
    assert np.array_equal(run(isa, Kind.CLAMP, x, np.array([-1, 2], np.float32)), x.clip(-1, 2), equal_nan=True)
