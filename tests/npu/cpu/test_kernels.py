"""Each instruction set's kernels against NumPy. `test_builds.py` runs this file on the other builds."""

import ctypes
import functools

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from converters.reading.header import Tensor
from converters.targets.cpu.spans import format_for, take_apart
from converters.targets.cpu.tiles import float_tiles, quantised_tiles
from npu.cpu import abi
from npu.cpu.abi import Kind
from npu.cpu.formats import FORMATS
from npu.cpu.library import Kernels, instruction_sets
from tests.support.models import random_blocks

LOSSLESS = [*(Quant[name] for name in FORMATS), Quant.Q4_1, Quant.Q3_K, Quant.TQ1_0, Quant.TQ2_0]
kernels_of = functools.cache(lambda isa, is_exact=False: Kernels(isa, [0, 0], is_exact))
pytestmark = pytest.mark.parametrize("isa", instruction_sets())


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def run(kernels, kind, a, b=None, out=None, detail=None, records=(0, 0), **fields):
    """`a` is [tokens, parts, size]."""
    out = np.full_like(a, np.nan) if out is None else out
    op = abi.Op(a.ctypes.data, b if b is None else b.ctypes.data, out=out.ctypes.data, kind=kind, **fields)
    op.parts, op.size, op.detail = *a.shape[1:], detail and ctypes.addressof(detail)
    kernels.run((abi.Op * 1)(op), abi.KernelStep(None, len(a), 0, *records))
    return out


def multiply(kernels, kind, data, x, bias=None):
    form, (rows, columns) = FORMATS[format_for(kind)], (len(data), x.shape[1])
    if form.is_float:
        tiles = float_tiles(form, data)
    else:
        tiles = quantised_tiles(form, take_apart(Tensor("weight", kind, (rows, columns), data), data), rows)
    assert tiles.nbytes == form.matrix_bytes(rows, columns)
    out = np.full((len(x), rows), np.nan, np.float32)
    bias_address = None if bias is None else bias.ctypes.data
    matrix = abi.TiledMatrix(tiles.ctypes.data, bias_address, out.ctypes.data, form.number, rows, columns)
    np.testing.assert_allclose(kernels.dequantise(matrix, 1, rows), gguf.dequantize(data, kind)[1:], 1e-6, 1e-7)
    return run(kernels, Kind.LINEAR, x[:, None], out=out, detail=matrix, number=1)


def already_rounded(*shape):
    """Activations that 8 bits hold exactly, so that the integer kernels have no excuse."""
    rng = np.random.default_rng(0)
    codes = rng.integers(-127, 128, (np.prod(shape) // 32, 32))
    codes[:, 5] = 127
    return (codes * rng.uniform(0.001, 0.02, (len(codes), 1))).astype(np.float32).reshape(shape)


@pytest.mark.parametrize("kind", LOSSLESS, ids=lambda kind: kind.name)
@pytest.mark.parametrize("is_exact", [False, True], ids=["int8", "exact"])
def test_matmuls(isa, kind, is_exact):
    data, bias = random_blocks(np.random.default_rng(0), (150, 512), kind), random(150)
    data[3] = 0
    x = random(37, 512) if is_exact else already_rounded(37, 512)
    product = multiply(kernels_of(isa, is_exact), kind, data, x, bias)
    np.testing.assert_allclose(product, x @ gguf.dequantize(data, kind).T.astype(np.float64) + bias, atol=2e-5)
    for tokens in (1, 2, 3, 7):
        assert np.array_equal(multiply(kernels_of(isa, is_exact), kind, data, x[:tokens], bias), product[:tokens])


@pytest.mark.parametrize(("rows", "columns", "tokens"), [(1, 32, 9), (41, 416, 13), (9, 96, 261)])
def test_matmuls_that_fill_no_panel_team_or_group(isa, rows, columns, tokens):
    data, x = random_blocks(np.random.default_rng(0), (rows, columns), Quant.Q4_0), already_rounded(tokens, columns)
    product = multiply(kernels_of(isa), Quant.Q4_0, data, x)
    np.testing.assert_allclose(product, x @ gguf.dequantize(data, Quant.Q4_0).T.astype(np.float64), atol=2e-5)
    assert np.array_equal(multiply(kernels_of(isa), Quant.Q4_0, data, x[-1:]), product[-1:])


@pytest.mark.parametrize("pairs", [1, 6], ids=["streamed", "in panels"])
@pytest.mark.parametrize(
    "kind", [Quant.Q4_0, Quant.Q5_0, Quant.Q8_0, Quant.Q6_K, Quant.IQ4_NL], ids=lambda kind: kind.name
)
def test_the_largest_codes_overflow_no_sum(isa, kind, pairs):
    data = np.repeat(np.array([[0xFF], [0x80], [0x7F], [0]], np.uint8), gguf.quant_shape_to_byte_shape([256], kind), 1)
    blocks = data.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1])
    blocks[:, slice(208, 210) if kind == Quant.Q6_K else slice(2)] = np.array([1], np.float16).view(np.uint8)
    x = np.array([[127] * 256, [-127] * 256] * pairs, np.float32)
    np.testing.assert_allclose(multiply(kernels_of(isa), kind, data, x), x @ gguf.dequantize(data, kind).T, rtol=1e-5)


def test_activations_round_to_the_nearest_code_and_nan_gets_through(isa):
    data, x = random_blocks(np.random.default_rng(0), (8, 64), Quant.Q8_0), random(4, 64)
    x[1], x[2, 7], x[3, 40] = 0, np.nan, np.inf
    steps = np.abs(x[0].reshape(2, 32)).max(1, keepdims=True) / 127
    rounded = (np.rint(x[0].reshape(2, 32) / steps) * steps).ravel()
    product = multiply(kernels_of(isa), Quant.Q8_0, data, x)
    np.testing.assert_allclose(product[0], gguf.dequantize(data, Quant.Q8_0) @ rounded, atol=1e-5)
    assert not product[1].any() and not np.isfinite(product[2:]).any()


def test_vector_operations(isa):
    a, b, gains, kernels = 9 * random(70, 7, 43), random(70, 7, 43)[::-1].copy(), random(43), kernels_of(isa)
    a[0, 0, :2] = 300, -300
    wide = a.astype(np.float64)
    gelu = wide / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (wide + 0.044715 * wide**3)))
    turns = random(70, 1, 20)
    cos, sin, first, second = turns[..., :10], turns[..., 10:], wide[..., :10], wide[..., 10:20]
    for actual, expected in [
        (run(kernels, Kind.ADD, a, b), wide + b),
        (run(kernels, Kind.SCALE, a, factor=0.3), wide * 0.3),
        (
            run(kernels, Kind.NORM, a, gains, factor=0.5),
            wide / np.sqrt((wide**2).mean(-1, keepdims=True) + 0.5) * gains,
        ),
        (run(kernels, Kind.SOFTCAP, a, factor=5), 5 * np.tanh(wide / 5)),
        (run(kernels, Kind.GATE, a, b, number=abi.ACTIVATIONS["gelu"]), gelu * b),
        (run(kernels, Kind.GATE, a, b, number=abi.ACTIVATIONS["silu"]), wide / (1 + np.exp(-wide)) * b),
        (
            run(kernels, Kind.ROPE, a, turns, number=10),
            np.concatenate([first * cos - second * sin, first * sin + second * cos, wide[..., 20:]], -1),
        ),
    ]:
        np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=5e-6)


def test_halves_round_like_numpys(isa):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    every = every[~np.isnan(every)].astype(np.float32)
    values = np.concatenate([every, every * np.float32(1 + 2**-11), every * np.float32(1.0007)])[None]
    entries = kernels_of(isa).encode(FORMATS["F16"], values)
    with np.errstate(over="ignore"):
        assert np.array_equal(entries.view(np.float16), values.astype(np.float16))
    assert np.array_equal(kernels_of(isa).decode(FORMATS["F16"], entries, values.size), entries.view(np.float16))


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0"])
@pytest.mark.parametrize("size", [64, 96, 512])
def test_rotation_tames_an_outlier(isa, name, size):
    vectors, kernels = random(50, size), kernels_of(isa)
    vectors[:, 3] = 15
    vectors[0] = 0
    error = np.std(kernels.decode(FORMATS[name], kernels.encode(FORMATS[name], vectors), size) - vectors)
    assert error < 0.8 * np.std(gguf.dequantize(gguf.quantize(vectors, Quant[name]), Quant[name]) - vectors)


@pytest.mark.parametrize(
    ("name", "size"),
    [(name, size) for name in ("F32", "F16", "Q8_0", "Q4_0") for size in (32, 96, 512)] + [("F16", 20), ("F32", 6)],
)
@pytest.mark.parametrize("softcap", [0, 2])
def test_attention_over_a_shuffled_ring(isa, name, size, softcap):
    kernels, form, tokens, held, window = kernels_of(isa), FORMATS[name], 13, 41, 19
    order = np.random.default_rng(0).permutation(held)
    keys, values = (kernels.encode(form, vectors) for vectors in random(2, 2, held, size))
    stop = np.arange(held - tokens, held) + 1
    first = stop - window
    view = abi.Window(None, order.ctypes.data, first.ctypes.data, stop.ctypes.data)
    addresses = keys.ctypes.data, values.ctypes.data, ctypes.addressof(view)
    attention = abi.AttentionOp(*addresses, form.number, held, 6, 2, size, 2 * size**-0.5, softcap)
    queries = random(tokens, 6, size)
    attended = run(kernels, Kind.ATTEND, queries, detail=attention)
    k, v = (kernels.decode(form, entries, size)[:, order].repeat(3, 0).astype(np.float64) for entries in (keys, values))
    for token in range(tokens):
        seen = slice(first[token], stop[token])
        scores = np.einsum("hd,hpd->hp", queries[token], k[:, seen]) * attention.scale
        shares = np.exp(softcap * np.tanh(scores / softcap) if softcap else scores)
        expected = np.einsum("hp,hpd->hd", shares / shares.sum(-1, keepdims=True), v[:, seen])
        np.testing.assert_allclose(attended[token], expected, atol=2e-5)


@pytest.mark.parametrize(("name", "size"), [("F16", 64), ("F16", 20), ("Q8_0", 256)])
def test_a_query_attends_alike_in_any_batch(isa, name, size):
    """Over several runs of entries: read in place for a few queries, and expanded for many."""
    kernels, form, tokens, held = kernels_of(isa), FORMATS[name], 25, 150
    order = np.random.default_rng(0).permutation(held)
    keys, values = (kernels.encode(form, vectors) for vectors in random(2, held, size))
    queries, stops = random(tokens, 1, size), np.arange(held - tokens, held) + 1

    def attend(rows):
        first, stop = stops[rows] - 110, stops[rows]
        view = abi.Window(None, order.ctypes.data, first.ctypes.data, stop.ctypes.data)
        addresses = keys.ctypes.data, values.ctypes.data, ctypes.addressof(view)
        attention = abi.AttentionOp(*addresses, form.number, held, 1, 1, size, size**-0.5, 0)
        return run(kernels, Kind.ATTEND, queries[rows], detail=attention)

    together = attend(slice(None))
    k, v = (kernels.decode(form, entries, size)[order[-110:]].astype(np.float64) for entries in (keys, values))
    shares = np.exp(k @ queries[-1, 0] * size**-0.5)
    np.testing.assert_allclose(together[-1, 0], shares @ v / shares.sum(), atol=2e-5)
    for count in (1, 4, 10, 20):
        assert np.array_equal(attend(slice(3, 3 + count)), together[3 : 3 + count])
