import hashlib
import logging

import numpy as np
import pytest
import safetensors.numpy

from edge.engine.prefix_cache.file_format import FIRST_LINE
from edge.engine.prefix_cache.files import PrefixFiles
from edge.engine.prefix_cache.tree import ENTRY_BYTES
from tests.support.engine import REWRITING, SYSTEM, TOOLS, ask, words
from tests.support.models import CHATML
from tests.support.reference import mean_kl
from tests.support.text import spelt

HOUSE, OFFICE = words(30, seed=1), words(30, seed=2)
EXECUTORS = [
    *(("cpu", "long-heads", kv) for kv in ("f32", "f16", "q8_0", "q4_0")),
    *(("cpu", "llama", "f32"), ("cpu", "windows-only", "f32"), ("openvino", "shared-kv", "f16")),
    *(("openvino", "llama", "f16"), ("openvino", "shared-kv", "f32"), ("intel-npu", "k-equals-v", "f16")),
    *(("rknn", "k-equals-v", "f16"), ("cpu", "delta", "f32"), ("cpu", "delta", "q8_0"), ("cpu", "conv", "f16")),
]


def evaluated(answer):
    return answer.usage.prompt_tokens - answer.usage.cached_tokens


def saved_in(folder, runner, bundle="bundle", kv="kv"):
    return PrefixFiles(folder, 10**8, runner.engine.live.cache, runner.engine.executor.memory, bundle, kv)


@pytest.mark.parametrize(("target", "shape", "kv"), EXECUTORS, ids=lambda value: value)
def test_several_prefixes_stay_warm_and_outlive_a_restart(tmp_path, make, target, shape, kv):
    runner = make(shape, kv=kv, target=target)
    cold = [ask(runner, "what is a", system=system, max_tokens=4) for system in (HOUSE, OFFICE)]
    warm = [ask(runner, "what is a", system=system, max_tokens=4) for system in (HOUSE, OFFICE)]
    assert [evaluated(answer) for answer in warm] == [1, 1] and warm[0].usage.cache_miss is None
    assert saved_in(tmp_path, runner).save_shared()
    runner.engine.live.reset()
    runner.engine.live.cache.clear()
    saved_in(tmp_path, runner).load(with_conversations=False)
    restarted = [ask(runner, "what is a", system=system, max_tokens=4) for system in (HOUSE, OFFICE)]
    assert all(10 < evaluated(answer) < 30 for answer in restarted)
    if target == "cpu":  # its results are the same to the bit
        assert [a.text for a in cold] == [a.text for a in warm] == [a.text for a in restarted]


def test_a_branch_is_read_once_more_and_explains_itself(make):
    runner = make(context=600)
    first, second, third = (ask(runner, "hi", system=f"{HOUSE} {end} {OFFICE}").usage for end in "xyz")
    assert (first.cache_miss, first.diverged_at) == ("nothing is cached", None)
    assert (second.diverged_at, second.cached_tokens) == (159, 0)
    assert "at token 159, in the system text or tools; the last checkpoint" in second.cache_miss
    assert (third.diverged_at, third.cached_tokens) == (159, 159) and "checkpoint" not in third.cache_miss
    assert "in turn 1" in ask(runner, "ho", system=f"{HOUSE} x {OFFICE}").usage.cache_miss
    assert "cache is off" in ask(make(prefix_cache_bytes=0), "hi").usage.cache_miss


def test_global_kv_is_held_once_and_rings_are_never_full_size(make):
    runner = make(context=2000)
    for question in "abc":
        ask(runner, question, system=words(300), max_tokens=1)
    nodes = runner.engine.live.cache.nodes()
    assert sum(len(node.tokens) for node in nodes) < len(runner.engine.live.tokens) + 40
    assert max(rows.keys.shape[1] for n in nodes if n.checkpoint for rows in n.checkpoint.layers.values()) <= 12 + 16


def test_the_least_recently_used_goes_first(make):
    runner, systems = make(), [words(30, seed) for seed in range(3)]
    ask(runner, "hi", system=systems[0])
    store = runner.engine.live.cache
    store.budget = int(2.4 * store.nbytes)
    for index in (1, 0, 2):
        ask(runner, "hi", system=systems[index])
    assert store.nbytes <= store.budget
    assert [evaluated(ask(runner, "hi", system=systems[index])) < 30 for index in (0, 1)] == [True, False]


def test_what_is_used_most_outlasts_what_came_later(make):
    runner = make()
    for _ in range(6):
        ask(runner, "hi", system=HOUSE)
    runner.engine.live.cache.budget = int(2.4 * runner.engine.live.cache.nbytes)
    for seed in range(3, 8):
        ask(runner, "hi", system=words(30, seed))
    assert evaluated(ask(runner, "hi", system=HOUSE)) < 30


def test_a_new_house_displaces_one_that_is_no_longer_used(make):
    runner = make()
    for _ in range(20):
        ask(runner, "hi", system=HOUSE)
    runner.engine.live.cache.budget = runner.engine.live.cache.nbytes
    for _ in range(10):
        ask(runner, "hi", system=OFFICE)
    runner.engine.live.reset()
    assert evaluated(ask(runner, "hi", system=OFFICE)) < 30


def test_a_prefix_that_cannot_fit_is_reported_once(make, caplog):
    runner = make(prefix_cache_bytes=20_000)
    misses = [ask(runner, question, system=HOUSE).usage.cache_miss for question in "ab"]
    assert all("more than prefix_cache_mb" in miss for miss in misses)
    assert caplog.text.count("more than prefix_cache_mb") == 1


@pytest.mark.parametrize("shape", ["shared-kv", "llama"])
@pytest.mark.parametrize("prober", [None, "b"])
def test_others_cannot_probe_a_named_conversation(make, shape, prober):
    def usage_of(guess):
        runner = make(shape)
        ask(runner, "the pin is 4711", conversation="a")
        return ask(runner, guess, conversation=prober).usage

    right, wrong = usage_of("the pin is 4711"), usage_of("xyz pin is 0000")
    assert (right.cached_tokens, right.cache_miss) == (wrong.cached_tokens, wrong.cache_miss)
    assert right.cached_tokens > len(SYSTEM)


def test_rolled_conversations_take_turns_without_being_read_again(make):
    runner = make(context=200)
    for turn in range(12):
        for name in "ab":
            answer = ask(runner, f"{name} asks {turn}", conversation=name)
            assert turn == 0 or evaluated(answer) < 50
    assert runner.engine.executor.rolls > 6


def test_a_new_room_costs_only_its_line_which_survives_rolling(make):
    runner, system = make(context=600), HOUSE + "\nYou are in area {} now.\r\n" + OFFICE
    ask(runner, "hi", system=system.format("Kitchen"), tools=TOOLS, max_tokens=1)
    ask(runner, "unrelated", system="other")
    assert evaluated(ask(runner, "hi", system=system.format("Hall"), tools=TOOLS, conversation="a")) < 45
    for _ in range(4):
        assert evaluated(ask(runner, "more", system=None, conversation="a")) < 50
    assert runner.engine.executor.rolls and "<|im_start|>user\nYou are in area Hall now.\n\nmore" in runner.held_text()
    unmoved = make(context=600, volatile_lines=())
    ask(unmoved, "hi", system=system.format("Hall"))
    assert system.format("Hall") in unmoved.held_text()


@pytest.mark.parametrize("shape", ["shared-kv", "k-equals-v", "windows-only", "llama", "delta", "conv"])
@pytest.mark.parametrize("seed", range(2))
def test_random_traffic_matches_a_cold_run_or_the_rolling_rule(tmp_path, make, shape, seed):
    """The engine's executor checks each row of logits. Small budgets evict."""
    rng, reused, rolls = np.random.default_rng(seed), 0, 0
    systems = [SYSTEM, SYSTEM + " well", SYSTEM + "\nYou are in area a", SYSTEM + "\nYou are in area b", "you", ""]
    for _ in range(3):
        budget = int(rng.choice([10 * ENTRY_BYTES, 60 * ENTRY_BYTES, 10**8]))
        runner = make(shape, (CHATML, REWRITING)[seed], context=150, prefix_cache_bytes=budget, drafts=True)
        saved, store = saved_in(tmp_path, runner), runner.engine.live.cache
        saved.load(with_conversations=True)
        for _ in range(30):
            prompt = str(rng.choice(["ab ab ab ab ab ab", "ab ab ab c", "c"])) + "?" * rng.integers(1, 3)
            system = systems[rng.choice(6, p=[0.5, 0.1, 0.1, 0.1, 0.1, 0.1])]
            fields = {"conversation": rng.choice(["a", "a", "b", None]), "temperature": rng.choice([0, 0.7])}
            answer = ask(runner, prompt, rng.integers(1, 80), system=system, max_tokens=rng.integers(1, 45), **fields)
            reused += answer.usage.cached_tokens
            assert sum(node.nbytes for node in store.nodes()) <= store.nbytes <= budget
        saved.save_shared()
        saved.save_conversations()
        rolls += runner.engine.executor.rolls
    assert reused > 2000 and rolls > 3


@pytest.fixture
def saved_file(tmp_path, make):
    runner = make()
    ask(runner, "my pin is 4711")
    assert not saved_in(tmp_path, runner).save_shared()
    ask(runner, "my pin is 4711")
    assert saved_in(tmp_path, runner).save_shared() and not saved_in(tmp_path, runner).save_shared()
    (path,) = tmp_path.iterdir()
    return path


def test_a_saved_prefix_is_private_and_holds_no_question(make, saved_file):
    runner = make()
    tokens = safetensors.numpy.load(saved_file.read_bytes()[len(FIRST_LINE) + 32 :])["tokens"]
    assert spelt(runner.engine.tokenizer, tokens).endswith(f"{SYSTEM}<|im_end|>\n<|im_start|>user\n")
    assert saved_file.stat().st_mode & 0o077 == 0


def with_one_ring_layer_emptied(data):
    arrays = safetensors.numpy.load(data[len(FIRST_LINE) + 32 :])
    body = safetensors.numpy.save(arrays | {name: arrays[name][:, :0] for name in ("1.2.keys", "1.2.values")})
    return FIRST_LINE + hashlib.sha256(body).digest() + body


@pytest.mark.parametrize(
    ("change", "shape", "cause"),
    [
        (lambda data: data[:-1], "shared-kv", "checksum"),
        (lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:], "shared-kv", "checksum"),
        (lambda data: b"", "shared-kv", "format"),
        (bytes, "k-equals-v", "do not fit"),
        (with_one_ring_layer_emptied, "shared-kv", "do not fit"),
    ],
)
def test_a_damaged_file_is_dropped(make, saved_file, caplog, change, shape, cause):
    saved_file.write_bytes(change(saved_file.read_bytes()))
    runner = make(shape)
    with caplog.at_level(logging.WARNING):
        saved_in(saved_file.parent, runner).load(with_conversations=False)
    assert cause in caplog.text and not saved_file.exists()
    assert ask(runner, "hi").usage.cached_tokens == 0


@pytest.mark.parametrize(
    ("change", "identity", "cause"),
    [
        (lambda data: data.replace(b"prefix 1", b"prefix 2", 1), {}, "format"),
        (bytes, {"bundle": "other"}, "another bundle"),
        (bytes, {"kv": "q4_0"}, "KV type"),
    ],
)
def test_a_foreign_file_is_kept_but_not_used(make, saved_file, caplog, change, identity, cause):
    saved_file.write_bytes(change(saved_file.read_bytes()))
    conversation = saved_file.with_suffix(".conversation")
    conversation.write_bytes(saved_file.read_bytes())
    runner = make()
    files = saved_in(saved_file.parent, runner, **identity)
    with caplog.at_level(logging.INFO):
        files.load(with_conversations=True)
    assert cause in caplog.text and ask(runner, "hi").usage.cached_tokens == 0
    files.save_conversations()
    assert saved_file.exists() and conversation.exists()


def test_the_folders_budget_holds_for_all_bundles_together(make, saved_file):
    runner, budget = make(), saved_file.stat().st_size * 3 // 2
    for _ in range(2):
        ask(runner, "hi")
    PrefixFiles(
        saved_file.parent, budget, runner.engine.live.cache, runner.engine.executor.memory, "other", "kv"
    ).save_shared()
    assert not saved_file.exists() and len(list(saved_file.parent.iterdir())) == 1


@pytest.mark.parametrize("shape", ["shared-kv", "windows-only", "llama"])
def test_shifting_moves_what_follows_an_edit(make, shape):
    before, after = (f"{words(70)} {name} {words(150, seed=3)}" for name in ("lamp", "the big light"))
    shifting, exact = make(shape, context=1300, least_shifted=32), make(shape, context=1300)
    for runner in (shifting, exact):
        ask(runner, "hi", system=before, max_tokens=1)
    answer = ask(shifting, "hi", system=after, max_tokens=1)
    assert answer.usage.shifted_tokens > 700 and evaluated(answer) < 150
    assert ask(exact, "hi", system=after, max_tokens=1).usage.shifted_tokens == 0
    window = exact.engine.executor.spec.kv_owners[0].window or 0
    # A first layer's entries depend on the token and its position alone, so moving them must be exact.
    entries = [
        (cache.export(0, cache.end).layers | cache.checkpoint().layers)[0]
        for cache in (shifting.engine.executor.memory, exact.engine.executor.memory)
    ]
    np.testing.assert_allclose(*(np.stack(rows)[:, :, -window:].view(np.float32) for rows in entries), atol=1e-4)
    assert mean_kl(*(runner.engine.live.evaluate([20], logits=1)[0] for runner in (exact, shifting))) < 0.05
    stored = max(node.stop for node in shifting.engine.live.cache.nodes())
    assert stored < len(shifting.engine.live.tokens) - 5  # nothing approximate was kept


def test_shifting_takes_nothing_from_another_conversation(make):
    def dropped_turn(first, second):
        runner, turns = make(context=900, least_shifted=32), [words(4, 5), words(4, 6), words(60, 7), "ok", "and?"]
        messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]
        ask(runner, None, messages=messages, conversation=first, max_tokens=1)
        return ask(runner, None, messages=messages[2:], conversation=second, max_tokens=1).usage.shifted_tokens

    assert dropped_turn(None, None) > 250
    assert dropped_turn("a", "b") == dropped_turn("a", None) == 0
