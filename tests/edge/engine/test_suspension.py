import time

import numpy as np
import pytest

from edge.api.errors import RequestError
from tests.support.drafters import WITHOUT_DRAFTER, drafting_executor, never_back_off
from tests.support.engine import REWRITING, SYSTEM, ask, plain_runner, request_for, words


@pytest.fixture
def plain(tiny, executor_of, tmp_path):
    def make_runner(shape="shared-kv", kv="f16", **options):
        sizes, path = {"context": 170, "chunk": 16, "kv": kv, "cores": (0,)}, tiny(WITHOUT_DRAFTER.get(shape, shape))
        if shape not in WITHOUT_DRAFTER:
            return plain_runner(path, executor_of(path, **sizes), REWRITING, **options)
        executor = drafting_executor(tmp_path, shape, tiny, **sizes)
        runner = plain_runner(path, executor, REWRITING, **options)
        never_back_off(runner)
        return runner

    return make_runner


def random_request(rng, name):
    turns = [words(rng.integers(1, 4), rng.integers(3)) for _ in range(rng.choice([1, 1, 3, 7]))]
    return request_for(
        None,
        messages=[{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)],
        system=str(rng.choice([SYSTEM, SYSTEM + " well", "you"])),
        conversation=name if len(turns) < 4 and rng.random() < 0.3 else None,
        max_tokens=int(rng.choice([5, 30, 130])),
        seed=int(rng.integers(2)),
        temperature=float(rng.choice([0, 0.7])),
        repeat_penalty=float(rng.choice([1, 1.1])),
        schema={"type": "array", "items": {"enum": ["a long forced word", "other"]}} if rng.random() < 0.2 else None,
    )


@pytest.mark.parametrize(
    ("shape", "kv"),
    [
        ("shared-kv", "f16"),
        ("wide-window", "f32"),
        ("delta", "q8_0"),
        ("conv", "f16"),
        ("assisted", "f16"),
        ("predicting", "f16"),
        ("paired", "f16"),
    ],
)
@pytest.mark.parametrize(
    ("suspended", "cached"), [(10**8, 10**8), (300_000, 200_000), (0, 0)], ids=["ample", "tight", "none"]
)
def test_every_answer_is_the_one_that_it_would_be_alone(plain, shape, kv, suspended, cached):
    """Random starts, steps, suspensions and cancellations."""
    runner = plain(shape, kv, suspended_bytes=suspended, prefix_cache_bytes=cached, drafts=True)
    rng, alone = np.random.default_rng([suspended, len(shape)]), plain(WITHOUT_DRAFTER.get(shape, shape), kv)
    streamed, running, results, switches = {}, None, [], 0
    while len(results) < 14 or switches < 15:
        if len(streamed) < 3:
            streamed[runner.start(random_request(rng, f"chat {len(results)} {len(streamed)}"))] = ""
        run = list(streamed)[rng.integers(len(streamed))]
        if running and running is not run:
            switches += (is_suspended := runner.suspend(running))
            run = run if is_suspended else running
        assert runner.engine.suspended.nbytes <= suspended
        if not (is_cancelled := rng.random() < 0.04):
            running = run
            for _ in range(rng.integers(1, 25)):
                if not run.is_finished:
                    streamed[run] += "".join(text for _, text in runner.step(run, rng.integers(1, 30)).pieces)
        else:
            running = running if running is run else None
        if run.is_finished or is_cancelled:
            results.append((run.request, runner.finish(run), streamed.pop(run)))
            running = None
    for request, answer, text in results:
        alone.engine.live.reset()
        expected = alone.answer(request.model_copy(update={"conversation": None}))
        assert expected.text.startswith(answer.text) and text == answer.text
        if answer.finish_reason != "cancelled":
            assert (answer.text, answer.rolled) == (expected.text, expected.rolled)
            assert answer.usage.completion_tokens == expected.usage.completion_tokens
    assert any(answer.rolled for _, answer, _ in results)


@pytest.mark.parametrize(
    ("target", "shape"), [("cpu", "shared-kv"), ("cpu", "delta"), ("openvino", "shared-kv"), ("openvino", "llama")]
)
def test_rolled_conversations_pass_each_other_and_match_the_reference(make, target, shape):
    """The engine's executor checks each row of logits."""
    runner = make(shape, REWRITING, context=150, target=target, kv="f32" if target == "cpu" else "f16")
    for turn in range(5):
        pair = [runner.start(request_for(f"{name} {turn}", conversation=name, max_tokens=24)) for name in "ab"]
        while unfinished := [run for run in pair if not run.is_finished]:
            for run in unfinished:
                for _ in range(7):
                    run.is_finished or runner.step(run)
                run.is_finished and runner.finish(run)
    assert runner.engine.executor.rolls >= 4 and runner.engine.suspended.nbytes == 0


def test_a_copy_spares_the_replay(plain):
    def replays(budget):
        runner = plain(suspended_bytes=budget)
        story = runner.start(request_for("go", max_tokens=60))
        while story.sequence.generated < 40:
            runner.step(story)
        ask(runner, "hi", system="other")
        return runner.step(story).is_replay

    assert (replays(10**8), replays(0)) == (False, True)


def test_a_rolled_sequence_without_room_goes_on(plain):
    runner = plain()
    story = runner.start(request_for("go", max_tokens=200))
    while not story.sequence.is_rolled:
        runner.step(story)
    assert not runner.suspend(story)
    with pytest.raises(RequestError, match="cannot be suspended"):
        ask(runner, "hi")
    while not story.is_finished:
        runner.step(story)
    assert runner.finish(story).text == ask(plain(), "go", max_tokens=200).text


def test_time_is_booked_to_the_request_that_used_it(plain, monkeypatch):
    runner, clock = plain(suspended_bytes=10**8), [0.0]
    run = runner.engine.executor.run
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(runner.engine.executor, "run", lambda *step: clock.insert(0, clock[0] + 1) or run(*step))
    story = runner.start(request_for("go", system="", max_tokens=10))
    for _ in range(5):
        runner.step(story)
    short = ask(runner, "hi", max_tokens=3).timing
    while not story.is_finished:
        runner.step(story)
    timing = runner.finish(story).timing
    assert (timing.prompt_s, timing.decode_s, timing.suspended_s) == (2, 9, short.prompt_s + short.decode_s)
