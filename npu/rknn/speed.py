"""Estimates of an RK3588's prefill, from owners' published rates. docs/npus.md has their sources."""

from collections.abc import Sequence
from typing import NamedTuple

from npu.forward import EXPERT_MATRICES
from npu.rknn.matmul.abi import MAX_BATCH, MAX_CORES
from npu.rknn.matmul.cutting import Stack, cut_columns
from npu.spec import DeltaRule, ModelSpec
from npu.trace import trace

BOARD = "rk3588"
# Multiply-adds a second: the four big cores on quantised weights and on floats, and the NPU's three.
CPU_RATE, FLOAT_RATE, NPU_RATE = 100e9, 30e9, 2000e9
VALUE_SECONDS = 1e-9  # to round one value for the NPU, or to scale one of its results
RUN_SECONDS = 33e-6
DEPTH = 500  # tokens that attention sees


class PrefillEstimate(NamedTuple):
    share: float  # of the matmuls' multiply-adds, on the NPU
    tokens_per_s: float


def saved_seconds(stack: Stack) -> float:
    """For each token of a prompt, if the NPU takes it over."""
    values = stack.used * (stack.columns + sum(stack.rows) * len(cut_columns(stack.columns)))
    runs = stack.pieces(MAX_CORES) / MAX_CORES / MAX_BATCH
    return stack.work * (1 / CPU_RATE - 1 / NPU_RATE) - values * VALUE_SECONDS - runs * RUN_SECONDS


def estimate_prefill(spec: ModelSpec, on_npu: Sequence[Stack]) -> PrefillEstimate:
    found, layers = trace(spec), spec.layers[: spec.last_stateful_layer + 1]
    matmuls = [matmul.weights for matmul in found.matmuls if matmul.is_for_prompt]
    mixtures = [index for index, layer in enumerate(spec.layers[: spec.last_stateful_layer]) if layer.experts]
    matmuls += [(f"blk.{index}.{name}",) for index in mixtures for name in EXPERT_MATRICES]
    work = sum(Stack.of(spec, found.matrices, names).work for names in matmuls)
    attending = (each for index, each in spec.attention_layers.items() if index < len(layers))
    mixing = sum(2 * each.heads * each.head_size * min(DEPTH, each.window or DEPTH) for each in attending)
    rules = (layer.mixer for layer in layers if isinstance(layer.mixer, DeltaRule))
    mixing += sum(3 * rule.value_heads * rule.head_size**2 for rule in rules)
    seconds = work / CPU_RATE + mixing / FLOAT_RATE - sum(map(saved_seconds, on_npu))
    return PrefillEstimate(sum(stack.work for stack in on_npu) / work, 1 / seconds)
