"""A plain float evaluation of a GGUF file, with a list for a cache and the rolling rule spelt out.

It shares the forward pass with the product, and is itself checked against transformers in `test_oracles.py`.
"""

import functools

import gguf
import numpy as np

from converters.architectures.registry import read_model
from converters.reading.model_file import open_model_file
from npu.executor import Batch
from npu.forward import DECAY_BIAS, DECAY_RATES, EXPERT_MATRICES, EXPERT_SCALES, EXPERT_SELECTION_BIAS, forward

KL_BLOCK = 1 << 16  # logits at a time, so that they stay in the processor's cache
MOST_KEPT_WEIGHTS = 1 << 18  # a real model's matrices are expanded at each use


def mean_kl(expected, actual):
    def log_softmax(logits):
        shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    assert expected.shape == actual.shape
    expected, actual = (logits.reshape(-1, logits.shape[-1]) for logits in (expected, actual))
    total, step = 0.0, max(1, KL_BLOCK // expected.shape[1])
    for start in range(0, len(expected), step):
        p, q = (log_softmax(logits[start : start + step]) for logits in (expected, actual))
        total += float((np.exp(p) * (p - q)).sum())
    return total / len(expected)


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


@functools.lru_cache(64)
def cos_sin(frequencies, magnitude, count):
    """Each [count, 1, pairs]: every position's rotations."""
    angles = np.outer(np.arange(count), frequencies)[:, None]
    return [(magnitude * part(angles)).astype(np.float32) for part in (np.cos, np.sin)]


def all_logits(executor, tokens):
    chunks = (tokens[start : start + executor.memory.chunk] for start in range(0, len(tokens), executor.memory.chunk))
    return np.concatenate([executor.run(Batch(chunk, range(len(chunk)))) for chunk in chunks])


class Reference:
    """It keeps keys unrotated and numbers its tokens from 0, so a roll is only a deletion.

    `delete` leaves `states`, the recurrent layers' arrays, alone: that is a roll. To rewind them, copy them beforehand
    (`dict(reference.states)`; the arrays are never changed in place).
    """

    def __init__(self, path):
        self.spec, self._weights = read_model(open_model_file(path))
        self.cache, self._expanded = {}, {}
        self.states = {
            layer: tuple(np.zeros(shape, np.float32) for shape in mixer.state_shapes)
            for layer, mixer in self.spec.recurrent_layers.items()
        }

    def run(self, tokens):
        self._tokens = list(tokens)
        return forward(self, self.spec)

    def delete(self, start, stop=None):
        for layer, arrays in self.cache.items():
            self.cache[layer] = [np.delete(array, slice(start, stop), axis=0) for array in arrays]

    def embed(self, table, width):
        tensor = self._weights.tables[table]
        return gguf.dequantize(tensor.data[self._tokens], tensor.type)

    def linear(self, x, weight):
        y, bias = x @ self._dense(weight).T, self._weights.matrices[weight].bias
        return y if bias is None else y + bias

    def linears(self, x, weights):
        return [self.linear(x, weight) for weight in weights]

    def experts(self, x, scores, layer):
        experts, block = self.spec.layers[layer].experts, f"blk.{layer}."
        gate, up, down = (self._dense(block + name) for name in EXPERT_MATRICES)
        gate, up, down = (matrix.reshape(experts.count, -1, matrix.shape[-1]).mT for matrix in (gate, up, down))
        outputs = self.gate(x @ gate, x @ up, experts.activation) @ down
        shares = sigmoid(scores) if experts.routing == "sigmoid" else np.exp(scores - scores.max(-1, keepdims=True))
        ranks = shares + self._weights.vectors[block + EXPERT_SELECTION_BIAS] if experts.has_selection_bias else scores
        shares *= ranks >= np.sort(ranks)[:, [-experts.used]]
        shares *= self._weights.vectors.get(block + EXPERT_SCALES, 1) / shares.sum(-1, keepdims=True)
        return np.einsum("te,etw->tw", shares, outputs)

    def norm(self, x, weight):
        normed = x / np.sqrt(np.vecdot(x, x)[..., None] / x.shape[-1] + self.spec.norm_epsilon)
        return normed * self._weights.vectors[weight] if weight else normed

    def add(self, a, b):
        return a + b

    def scale(self, x, factor):
        return x * factor

    def softcap(self, x, limit):
        return limit * np.tanh(x / limit)

    def gate(self, gate, x, activation):
        if activation in ("identity", "sigmoid"):
            return (gate if activation == "identity" else sigmoid(gate)) * x
        inner = gate / 2 if activation == "silu" else (2 / np.pi) ** 0.5 * (gate + 0.044715 * gate * gate * gate)
        return gate / 2 * (1 + np.tanh(inner)) * x

    def split(self, x, parts, size):
        return x.reshape(len(x), parts, size)

    def join(self, x):
        return x.reshape(len(x), -1)

    def part(self, x, index):
        return x[:, index]

    def rope(self, x, rope):
        return x  # `attend` does it

    def store(self, layer, keys, values):
        past = self.cache.get(layer, [keys[:0], values[:0]])
        self.cache[layer] = [np.concatenate(pair) for pair in zip(past, (keys, values), strict=True)]

    def attend(self, layer, queries):
        attention = self.spec.layers[layer].attention
        keys, values = self.cache[attention.kv_layer]
        positions = np.arange(len(keys))
        new = positions[-len(queries) :]
        query_rope = attention.rope if attention.query_rope is None else attention.query_rope
        queries, keys = self._rotated(queries, new, query_rope), self._rotated(keys, positions, attention.rope)
        keys, values = (array.repeat(attention.heads // attention.kv_heads, 1) for array in (keys, values))
        scores = queries.transpose(1, 0, 2) @ keys.transpose(1, 2, 0) * attention.scale
        if attention.softcap:
            scores = self.softcap(scores, attention.softcap)
        age = new[:, None] - positions
        scores = np.where((age >= 0) & (age < (attention.window or np.inf)), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ values.transpose(1, 0, 2)
        return mixed.transpose(1, 0, 2).reshape(len(queries), -1)

    def convolve(self, layer, x, weight, then_silu):
        history, *others = self.states[layer]
        inputs = np.concatenate([history, x])
        self.states[layer] = (inputs[len(x) :], *others)
        y = sum(tap * inputs[age : age + len(x)] for age, tap in enumerate(self._weights.vectors[weight]))
        return y * sigmoid(y) if then_silu else y

    def delta_rule(self, layer, qkv, beta, alpha):
        rule, (history, matrices) = self.spec.layers[layer].mixer, self.states[layer]
        heads = qkv.reshape(len(qkv), -1, rule.head_size)
        unit = heads / np.sqrt((heads * heads).sum(-1, keepdims=True) + 1e-6)
        key_head = np.arange(rule.value_heads) % rule.key_heads
        rates, bias = (self._weights.vectors[f"blk.{layer}.{name}"] for name in (DECAY_RATES, DECAY_BIAS))
        decays, results = np.exp(rates * np.logaddexp(0, alpha + bias)), []
        for t in range(len(qkv)):
            q, k, v = unit[t, key_head], unit[t, rule.key_heads + key_head], heads[t, 2 * rule.key_heads :]
            matrices = matrices * decays[t, :, None, None]
            update = sigmoid(beta[t, :, None]) * (v - np.einsum("hk,hkv->hv", k, matrices))
            matrices = matrices + k[:, :, None] * update[:, None, :]
            results.append(np.einsum("hk,hkv->hv", q, matrices).ravel() / rule.head_size**0.5)
        self.states[layer] = (history, matrices)
        return np.array(results)

    def select_rows(self, values):
        return values

    def _dense(self, weight):
        if (values := self._expanded.get(weight)) is None:
            matrix = self._weights.matrices[weight]
            values = gguf.dequantize(matrix.tensor.data[matrix.rows], matrix.tensor.type)
            if values.size <= MOST_KEPT_WEIGHTS:
                self._expanded[weight] = values
        return values

    def _rotated(self, x, positions, index):
        rope = self.spec.ropes[index]
        if rope.growth:
            x = x * (1 + rope.growth.rate * np.log(1 + positions // rope.growth.period))[:, None, None]
        half = rope.size // 2
        tables = cos_sin(rope.frequencies, rope.magnitude, 1 << int(positions.max()).bit_length())
        (cos, sin), first, second = (table[positions] for table in tables), x[..., :half], x[..., half : 2 * half]
        rotated = first * cos - second * sin, second * cos + first * sin
        return np.concatenate([*rotated, x[..., 2 * half :]], -1, dtype=np.float32)
