"""The two OpenVINO targets on the hybrid models, and on the other oracles that came with them."""

import numpy as np
import pytest

from npu.executor import Batch
from tests.npu.test_oracles import VARIANTS
from tests.oracles.models import oracle
from tests.support.models import RECURRENT_SHAPES
from tests.support.reference import Reference, all_logits, mean_kl

HYBRIDS = ["qwen35", "qwen35_equal", "qwen35_fused", "lfm2"]
MIXTURES = ["gemma4_moe", "qwen3moe", "qwen35moe", "qwen35moe_fused", "lfm2moe"]


@pytest.mark.parametrize("name", [*HYBRIDS, *VARIANTS, *MIXTURES])
def test_openvino_is_exact(executor_of, name):
    path, tokens, expected = oracle(name)
    executor = executor_of(path, "openvino", kv="f32", chunk=64)
    for chunk in (1, 13, 64):
        executor.memory.reset()
        pieces = [tokens[start : start + chunk] for start in range(0, len(tokens), chunk)]
        assert mean_kl(expected, np.concatenate([all_logits(executor, piece) for piece in pieces])) < 1e-5


@pytest.mark.parametrize("name", ["qwen35", "lfm2", "smollm3", "mistral3"])
@pytest.mark.slow
def test_the_npu_plugin_is_close(executor_of, name):
    path, tokens, expected = oracle(name)
    wanted = [0, 1, 3, 40, *range(200, 230), 255]  # single tokens, and padded and whole chunks
    assert mean_kl(expected[wanted], executor_of(path, "intel-npu", context=256).run(Batch(tokens, wanted))) < 5e-3


@pytest.mark.parametrize("shape", RECURRENT_SHAPES)
@pytest.mark.parametrize(("name", "kv"), [("openvino", "f16"), ("openvino", "f32"), ("intel-npu", "f16")])
def test_recurrent_state_is_restored_and_cleared(tiny, executor_of, shape, name, kv):
    device = "openvino-cpu" if name == "intel-npu" else "CPU"
    executor, tokens = executor_of(tiny(shape), name, device=device, kv=kv, context=100), list(range(20, 80))
    empty, first = executor.memory.checkpoint(), executor.run(Batch(tokens[:30], [29]))
    executor.run(Batch(tokens[30:40], []))
    checkpoint, last = executor.memory.checkpoint(), executor.run(Batch(tokens[40:], [19]))
    assert mean_kl(Reference(tiny(shape)).run(tokens)[[29, 59]], np.concatenate([first, last])) < 1e-4
    for _ in range(2):
        executor.memory.restore(checkpoint)
        assert np.array_equal(executor.run(Batch(tokens[40:], [19])), last)
    executor.memory.reset()
    for layer in executor.spec.recurrent_layers:
        assert not any(array.any() for array in (*empty.layers[layer], *executor.memory.checkpoint().layers[layer]))
    assert np.array_equal(executor.run(Batch(tokens[:30], [29])), first)
