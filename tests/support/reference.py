"""A plain float evaluation of a GGUF file, with a list for a cache and the rolling rule spelt out.

It shares the forward pass with the product, and is itself checked against transformers in `test_oracles.py`.
"""

import gguf
import numpy as np

from converters.architectures.registry import read_model
from converters.reading.model_file import open_model_file
from npu.forward import EXPERT_MATRICES, EXPERT_SCALES, forward


def mean_kl(expected, actual):
    def log_softmax(logits):
        shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    assert expected.shape == actual.shape
    p, q = log_softmax(expected), log_softmax(actual)
    return float((np.exp(p) * (p - q)).sum(-1).mean())


def all_logits(executor, tokens):
    chunks = (tokens[start : start + executor.cache.chunk] for start in range(0, len(tokens), executor.cache.chunk))
    return np.concatenate([executor.run(chunk, range(len(chunk))) for chunk in chunks])


class Reference:
    """It keeps keys unrotated and numbers its tokens from 0, so a roll is only a deletion."""

    def __init__(self, path):
        self.spec, self._weights = read_model(open_model_file(path))
        self.cache = {}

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
        is_chosen = scores >= np.sort(scores)[:, [-experts.used]]
        shares = np.exp(scores - scores.max(-1, keepdims=True)) * is_chosen
        shares *= self._weights.vectors[block + EXPERT_SCALES] / shares.sum(-1, keepdims=True)
        return np.einsum("te,etw->tw", shares, outputs)

    def norm(self, x, weight):
        normed = x / np.sqrt((x * x).mean(-1, keepdims=True) + self.spec.norm_epsilon)
        return normed * self._weights.vectors[weight] if weight else normed

    def add(self, a, b):
        return a + b

    def scale(self, x, factor):
        return x * factor

    def softcap(self, x, limit):
        return limit * np.tanh(x / limit)

    def gate(self, gate, x, activation):
        inner = gate / 2 if activation == "silu" else (2 / np.pi) ** 0.5 * (gate + 0.044715 * gate**3)
        return gate / 2 * (1 + np.tanh(inner)) * x

    def split(self, x, parts, size):
        return x.reshape(len(x), parts, size)

    def part(self, x, index):
        return x[:, index]

    def rope(self, x, rope):
        return x  # `attend` does it

    def store(self, layer, keys, values):
        past = self.cache.get(layer, [keys[:0], values[:0]])
        self.cache[layer] = [np.concatenate(pair) for pair in zip(past, (keys, values), strict=True)]

    def attend(self, layer, queries):
        attention = self.spec.layers[layer].attention
        keys, values = (
            array.repeat(attention.heads // attention.kv_heads, 1) for array in self.cache[attention.kv_layer]
        )
        positions = np.arange(len(keys))
        new = positions[-len(queries) :]
        queries, keys = self._turn(queries, new, attention), self._turn(keys, positions, attention)
        scores = queries.transpose(1, 0, 2) @ keys.transpose(1, 2, 0) * attention.scale
        if attention.softcap:
            scores = self.softcap(scores, attention.softcap)
        age = new[:, None] - positions
        scores = np.where((age >= 0) & (age < (attention.window or np.inf)), scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ values.transpose(1, 0, 2)
        return mixed.transpose(1, 0, 2).reshape(len(queries), -1)

    def narrow(self, values):
        return values

    def _dense(self, weight):
        matrix = self._weights.matrices[weight]
        return gguf.dequantize(matrix.tensor.data[matrix.rows], matrix.tensor.type)

    def _turn(self, x, positions, attention):
        rope = self.spec.ropes[attention.rope]
        half = rope.size // 2
        turns = rope.magnitude * np.exp(1j * np.outer(positions, rope.frequencies))[:, None]
        turned = (x[..., :half] + 1j * x[..., half : 2 * half]) * turns
        return np.concatenate([turned.real, turned.imag, x[..., 2 * half :]], -1).astype(np.float32)
