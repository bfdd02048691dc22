"""The plan and the rolling rules, with no model."""

from itertools import pairwise

import numpy as np
import pytest

from edge.engine.prefill_plan import CacheMatch, LiveMatch, PrefillLimits, plan_prefill
from edge.engine.rolling import turns_to_cut, without_turns
from edge.text.prompt import Prompt

WINDOWED, RECURRENT = PrefillLimits(context=1000, slack=48), PrefillLimits(context=1000, slack=0)
EMPTY, NO_MATCH = LiveMatch(0, 0, None, {"live": range(1)}), CacheMatch(0, [])


def prompt_of(length, starts=(100,), shared=90, unstable=0):
    return Prompt(list(range(length)), list(starts), list(range(len(starts))), shared, unstable_length=unstable)


def live(common, length, pinned=100, is_rolled=False, **spans):
    restorable = {source: range(first, last + 1) for source, (first, last) in spans.items()}
    return LiveMatch(common, length, pinned, restorable, is_rolled)


def cached(common, *spans):
    return CacheMatch(common, [range(first, last + 1) for first, last in spans], goes_on=True)


SHORT, CHAT, LONG = prompt_of(120), prompt_of(320, (100, 300)), prompt_of(1020, (100, 300, 600, 1000))
CASES = {
    "cold": (SHORT, EMPTY, NO_MATCH, ("cold", 0), 0, [90, 100, 120]),
    "a repeat evaluates its last token": (SHORT, live(120, 130, live=(60, 130)), NO_MATCH, ("live", 119), 0, [120]),
    "a follow-up": (CHAT, live(290, 290, live=(200, 290)), NO_MATCH, ("live", 290), 0, [300, 320]),
    "an answer too long to truncate": (
        *(CHAT, live(118, 290, live=(200, 290), checkpoint=(72, 120)), NO_MATCH),
        *(("checkpoint", 118), 0, [300, 320]),
    ),
    "another question": (
        SHORT,
        live(100, 500, live=(400, 500), pinned=100),
        cached(100, (52, 100)),
        ("cache", 100),
        0,
        [100, 120],
    ),
    "the live memory wins a tie": (
        SHORT,
        live(100, 110, live=(0, 110)),
        cached(100, (52, 100)),
        ("live", 100),
        0,
        [100, 120],
    ),
    "another prefix is pinned first": (
        SHORT,
        live(115, 130, 80, live=(0, 130)),
        NO_MATCH,
        ("live", 100),
        0,
        [100, 120],
    ),
    "a cached prompt that cannot be pinned": (
        CHAT,
        EMPTY,
        cached(290, (42, 90), (242, 290)),
        ("cache", 90),
        0,
        [90, 100, 300, 320],
    ),
    "a cached prompt that can": (CHAT, EMPTY, cached(290, (52, 100), (242, 290)), ("cache", 290), 0, [300, 320]),
    "a roll that would keep nothing is a cut": (
        LONG,
        live(600, 600, live=(0, 600)),
        NO_MATCH,
        ("live", 100),
        0,
        [100, 500, 520],
    ),
    "a new parting is checkpointed": (SHORT, EMPTY, cached(30, (52, 30)), ("cold", 0), 0, [30, 90, 100, 120]),
    "a conversation rolls": (LONG, live(990, 990, live=(900, 990)), NO_MATCH, ("live", 990), 500, [500, 520]),
    "or is cut, if it is not held": (
        LONG,
        EMPTY,
        cached(400, (52, 100), (352, 400)),
        ("cache", 100),
        0,
        [100, 500, 520],
    ),
    "rolled tokens are no use behind another prefix": (
        *(prompt_of(220, (200,), 200), live(150, 400, is_rolled=True, live=(100, 400)), NO_MATCH),
        *(("cold", 0), 0, [200, 220]),
    ),
}


@pytest.mark.parametrize(("prompt", "held", "match", "resume", "shift", "checkpoints"), CASES.values(), ids=CASES)
def test_the_plan(prompt, held, match, resume, shift, checkpoints):
    plan = plan_prefill(prompt, held, match, WINDOWED)
    assert (plan.resume, plan.shift, plan.checkpoints) == (resume, shift, checkpoints)
    assert plan.cached == resume[1] - shift and len(plan.prompt.tokens) == checkpoints[-1]


@pytest.mark.parametrize(
    ("limits", "unstable", "held", "checkpoints"),
    [
        (RECURRENT, 0, 100, [100, 199]),
        (RECURRENT, 4, 100, [100, 196]),
        (RECURRENT, 80, 150, [199]),
        (RECURRENT, 50, 150, [150]),
        (WINDOWED, 4, 100, [100, 200]),
        (WINDOWED, 48, 100, [100, 200]),
        (WINDOWED, 80, 100, [100, 120, 200]),
    ],
)
def test_a_checkpoint_reaches_where_the_next_prompt_will_part(limits, unstable, held, checkpoints):
    plan = plan_prefill(prompt_of(200, unstable=unstable), live(held, held, live=(held, held)), NO_MATCH, limits)
    assert (plan.checkpoints, plan.prompt_checkpoint) == (checkpoints, checkpoints[-1])


@pytest.mark.parametrize(
    ("held", "match", "diverged_at", "miss"),
    [
        (EMPTY, NO_MATCH, None, "nothing is cached"),
        (live(290, 290, live=(0, 290)), NO_MATCH, None, "all after token 290 is new"),
        (
            live(310, 400, live=(0, 400)),
            NO_MATCH,
            310,
            "the prompt differs from all that is cached at token 310, in turn 2",
        ),
        (live(300, 400, live=(0, 400)), NO_MATCH, 300, "at token 300, in turn 2"),
        (EMPTY, cached(70, (0, 50)), 70, "in the system text or tools; the last checkpoint before that is at token 50"),
    ],
)
def test_a_miss_is_explained(held, match, diverged_at, miss):
    plan = plan_prefill(CHAT, held, match, WINDOWED)
    assert plan.diverged_at == diverged_at and plan.miss.endswith(miss)


@pytest.mark.parametrize("seed", range(20))
def test_a_cut_fits_keeps_a_good_part_and_seldom_moves(seed):
    starts = (100 + np.cumsum([0, *np.random.default_rng(seed).integers(10, 120, 150)])).tolist()
    prompts = [prompt_of(start + 8, starts[: turn + 1]) for turn, start in enumerate(starts)]
    cuts = [turns_to_cut(prompt, 1000) for prompt in prompts]
    for prompt, cut in zip(prompts, cuts, strict=True):
        assert (100 + 450 - 120 if cut else 0) <= len(without_turns(prompt, cut).tokens) < 1000
    assert cuts == sorted(cuts) and sum(a != b for a, b in pairwise(cuts)) <= starts[-1] // 450


@pytest.mark.parametrize(
    ("restorable", "common", "resume"),
    [
        ({"live": range(50, 401)}, 290, ("live", 290)),
        ({"live": range(50, 401)}, 101, ("live", 101)),
        ({"live": range(50, 401)}, 100, ("cold", 0)),
        ({"live": range(200, 401)}, 150, ("cold", 0)),
        ({"live": range(50, 401), "pinned": range(101)}, 100, ("pinned", 100)),
    ],
)
def test_a_rolled_memory_gives_its_prefix_only_from_the_pinned_copy(restorable, common, resume):
    assert plan_prefill(CHAT, LiveMatch(common, 400, 100, restorable, True), NO_MATCH, WINDOWED).resume == resume


def test_a_repeat_is_no_miss():
    plan = plan_prefill(SHORT, live(120, 130, live=(60, 130)), NO_MATCH, WINDOWED)
    assert (plan.miss, plan.diverged_at, plan.prompt_checkpoint) == (None, None, 120)


@pytest.mark.parametrize(("common", "known", "diverged_at"), [(120, 119, None), (119, 119, None), (118, 118, 118)])
def test_a_difference_in_the_last_token_is_no_divergence(common, known, diverged_at):
    plan = plan_prefill(SHORT, live(common, 130, live=(0, 100)), NO_MATCH, WINDOWED)
    assert plan.diverged_at == diverged_at and f"token {known}" in plan.miss


def test_a_miss_counts_in_the_rolled_prompt():
    assert plan_prefill(LONG, live(990, 990, live=(900, 990)), NO_MATCH, WINDOWED).miss == "all after token 490 is new"


@pytest.mark.parametrize(("length", "kept"), [(999, 999), (1000, 500)])
def test_a_prompt_leaves_room_for_one_token(length, kept):
    assert len(plan_prefill(prompt_of(length, (100, 300, 600)), EMPTY, NO_MATCH, WINDOWED).prompt.tokens) == kept


@pytest.mark.parametrize(
    ("prompt", "limits", "checkpoints"),
    [
        (prompt_of(248, (100, 200)), WINDOWED, [90, 100, 248]),
        (prompt_of(249, (100, 200)), WINDOWED, [90, 100, 200, 249]),
        (prompt_of(610, (100, 200, 300, 400, 520, 600)), WINDOWED, [90, 100, 300, 520, 610]),
        (prompt_of(600), PrefillLimits(1000, 48, moves_runs=True), [0, 90, 100, 256, 512, 600]),
    ],
    ids=["a short last turn", "a long one", "older turns, spaced", "runs may move"],
)
def test_checkpoints_lie_where_a_later_prompt_may_part(prompt, limits, checkpoints):
    assert plan_prefill(prompt, EMPTY, NO_MATCH, limits).checkpoints == checkpoints
