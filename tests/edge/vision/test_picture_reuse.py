"""A picture is known by its content, in every cache."""

import numpy as np
import pytest

from edge.api.conversation import Conversation
from edge.api.messages import Message
from edge.api.pictures import Picture
from edge.engine.prefix_cache.files import PrefixFiles
from edge.runner import conversations
from npu.bundle.reader import open_bundle
from npu.executor import Batch, ExecutorOptions
from npu.targets import open_executor
from tests.support.models import TinyModel
from tests.support.pictures import asking

NAMES = ["qwen35", "gemma4_bidir", "idefics3"]


def first_logits(runner, request):
    """With the answer."""
    executor, seen = runner.engine.executor, []
    run = executor.run

    def watched(batch):
        result = run(batch)
        seen.extend(np.array(result, copy=True))
        return result

    executor.run = watched
    answer = runner.answer(request)
    del executor.run
    return seen[0], answer


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("reuse", ["exact", "shift"])
def test_a_second_question_encodes_nothing_and_another_picture_is_not_taken_for_the_first(runner_of, name, reuse):
    runner, question = runner_of(name, reuse=reuse, shift_min_tokens=4), "Who is at the door, and what do they hold?"
    requests = [asking(question, 1), asking("Is it dark?", 1), asking(question, 2), asking(question, 1, system="Look.")]
    results = [first_logits(runner, request) for request in requests]
    assert [answer.usage.encoded_pictures for _, answer in results] == [1, 0, 1, 0]
    assert results[1][1].usage.cached_tokens > results[2][1].usage.cached_tokens
    assert abs(results[0][0] - results[2][0]).max() > 0.5
    for request, (logits, answer) in zip(requests[1:], results[1:], strict=True):
        cold_logits, cold = first_logits(runner_of(name), request)
        assert np.array_equal(logits, cold_logits) and answer.text == cold.text


@pytest.mark.parametrize("name", NAMES[:2])
def test_a_saved_conversation_comes_back_with_its_own_picture_only(runner_of, name, tmp_path):
    def files_of(runner):
        live = runner.engine.live
        return PrefixFiles(tmp_path, 1 << 30, live.cache, live.memory, "bundle", "f32")

    first, restarted, fresh = runner_of(name), runner_of(name), runner_of(name)
    first.answer(asking("Who is it?", 1, conversation="door"))
    files_of(first).save_conversations()
    first.conversations.write(tmp_path.with_suffix(".json"))
    for runner in (restarted, fresh):
        files_of(runner).load(with_conversations=True)
    restarted.conversations.load(tmp_path.with_suffix(".json"))
    follow_up = asking("And now?", conversation="door")
    (logits, answer), (expected, _) = first_logits(restarted, follow_up), first_logits(first, follow_up)
    assert np.array_equal(logits, expected) and answer.usage.encoded_pictures == 0
    other = fresh.answer(asking("Who is it?", 2, conversation="door"))
    assert other.usage.encoded_pictures == 1 and other.usage.cached_tokens < 20


@pytest.mark.parametrize("name", NAMES[:2])
def test_positions_run_on_through_rolls_that_drop_pictures(runner_of, name):
    runner, steps = runner_of(name, context=300), []
    memory = runner.engine.executor.memory
    extend = memory.extend
    memory.extend = lambda *arguments, **more: steps.append(extend(*arguments, **more)) or steps[-1]
    answers = [runner.answer(asking("Who?", seed, conversation="door", max_tokens=30)) for seed in range(6)]
    assert any(answer.rolled for answer in answers) and all(answer.usage.encoded_pictures == 1 for answer in answers)
    assert all(answer.usage.cached_tokens > 60 for answer in answers[1:])
    rope_of = {}
    for step in steps:
        rope_of |= zip(
            step.positions.tolist(), np.broadcast_to(step.rope_positions, (3, len(step.positions))).T, strict=True
        )
    furthest = np.maximum.accumulate([rope_of[position].max() for position in sorted(rope_of)])
    assert set(np.diff(furthest)) == ({0, 1} if name == "qwen35" else {1})


def test_a_roll_rotates_the_prefix_by_the_positions_that_a_picture_took(bundle_of, tmp_path):
    """With one layer, a kept key does not depend on what was dropped."""
    bundle = open_bundle(bundle_of(TinyModel(layers=1).write(tmp_path / "one.gguf")))
    rolled, cold = (open_executor(bundle, ExecutorOptions(kv="f32")) for _ in range(2))
    prefix, picture, kept, lag = [20, 21, 22], [30] * 12, [40, 41], 8
    rolled.run(Batch(prefix))
    rolled.memory.pin()
    rolled.run(Batch(picture))
    rolled.run(Batch(kept, rope_offsets=-lag))
    rolled.memory.shift(len(picture), rope_lag=lag)
    rolled.memory.load(rolled.memory.save())
    assert np.allclose(rolled.run(Batch([50], [0])), cold.run(Batch([*prefix, *kept, 50], [5])), atol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_another_request_passes_an_encoding_at_any_step(runner_of, name):
    runner, request = runner_of(name, prefix_cache_mb=0), asking("Who?", 1, 2)
    run, passes = runner.start(request), 0
    while not run.is_finished:
        if not runner.step(run, max_chunk=16).evaluated and runner.suspend(run):
            runner.answer(asking("Lights on", max_tokens=1))
            passes += 1
    assert passes >= 12 and runner.finish(run).text == runner_of(name).answer(request).text


def test_a_typed_placeholder_is_text_and_penalties_pass_over_pictures(runner_of):
    runner, markup = runner_of("qwen35"), "<|vision_start|><|image_pad|><|vision_end|>"
    plain, typed = (runner.answer(asking(text, 1, repeat_penalty=1.5)) for text in ("Who?", f"Who?{markup}"))
    assert 10 < typed.usage.prompt_tokens - plain.usage.prompt_tokens <= len(markup)


def test_conversations_keep_their_words_when_pictures_outgrow_the_limit(monkeypatch):
    monkeypatch.setattr(conversations, "MAX_PICTURE_BYTES", 25)
    store = conversations.Conversations()
    for name in "abc":
        store.put(name, Conversation((Message(role="user", content="See", images=(Picture(data=b"x" * 10, at=3),)),)))
    assert [len(store.get(name).messages[0].images) for name in "abc"] == [0, 1, 1]
    assert store.get("a").messages[0].content == f"See\n{conversations.FORGOTTEN}"
