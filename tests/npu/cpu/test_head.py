"""Under a grammar, the output head computes only the allowed rows."""

from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from npu.executor import Batch
from tests.support.engine import TOOLS, ask, plain_runner
from tests.support.models import TinyModel

TOKENS = [5, 6, 7]


def logits_of(executor, wanted, allowed=None):
    executor.memory.reset()
    return executor.run(Batch(TOKENS, wanted, allowed))


def allowing(tokens, count):
    return np.isin(np.arange(count), tokens)


@pytest.mark.parametrize("kind", [Quant.Q4_0, Quant.Q8_0, Quant.F16], ids=lambda kind: kind.name)
def test_allowed_logits_keep_their_bits_and_the_rest_are_skipped(tmp_path, executor_of, kind):
    executor = executor_of(TinyModel(types=(kind,)).write(tmp_path / "model.gguf"))
    (whole,) = logits_of(executor, [2])
    for tokens in ([0], [len(whole) - 1], [15, 16, 200]):
        (some,) = logits_of(executor, [2], allowing(tokens, len(whole)))
        assert np.array_equal(some[tokens], whole[tokens])
        assert np.count_nonzero(some) <= 16 * len(tokens)
    assert np.array_equal(logits_of(executor, [2])[0], whole)


def test_any_mask_gives_the_allowed_logits(tiny, executor_of):
    executor = executor_of(tiny("llama"))
    whole = logits_of(executor, [1, 2])
    count = whole.shape[1]
    for tokens, size in [([], count), (range(count), count), (range(0, count, 8), count), ([3], 10), ([3], 2 * count)]:
        allowed = allowing(tokens, size)
        assert np.array_equal(logits_of(executor, [1, 2], allowed)[:, tokens], whole[:, tokens])
        assert np.array_equal(logits_of(executor, [2], allowed)[0, tokens], whole[1, tokens])


@pytest.mark.parametrize("drafts", [False, True])
def test_a_seeded_call_is_the_same_as_with_the_whole_head(tiny, executor_of, drafts):
    def answer(uses_mask):
        executor, skipped = executor_of(tiny("llama")), []
        run = executor.run

        def watched(batch):
            logits = run(batch if uses_mask else replace(batch, allowed=None))
            skipped.append(np.count_nonzero(logits == 0))
            return logits

        executor.run = watched
        schema = {"type": "array", "items": {"enum": ["ab", "ac", "b"]}, "minItems": 6, "maxItems": 6}
        engine = plain_runner(tiny("llama"), executor, drafts=drafts)
        call = ask(engine, "hi", tools=TOOLS, tool_choice="required", max_tokens=99).tool_calls[0].function
        return (call, ask(engine, "hi", schema=schema, max_tokens=99).text), max(skipped)

    (masked, most_skipped), (whole, none_skipped) = answer(True), answer(False)
    assert masked == whole and none_skipped == 0 and most_skipped > 200
