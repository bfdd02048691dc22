"""Between the live cache and the store: restores what a prompt can use, and records what it adds."""

from itertools import pairwise

import numpy as np

from edge.engine.prefixes.shifting import SNAPSHOT_STRIDE
from edge.engine.prefixes.store import Match, PrefixStore
from npu.cache.memory import Memory

SPARE_ROWS = 48  # a snapshot also serves a prompt that differs this much earlier
TURN_SPACING, MOST_TURNS = 256, 8  # of the snapshots at a prompt's older turns


def restore(store: PrefixStore, cache: Memory, match: Match, pinned: int, better_than: int) -> bool:
    """Replaces the cache if the store has more. A cache that passes the prefix's end is pinned there."""
    at_pin = store.restorable(match, pinned)
    points = [at_pin, store.restorable(match, match.length)] if at_pin[0] == pinned else [at_pin]
    if points[-1][0] <= better_than:
        return False
    cache.reset()
    for position, rings in points:
        if position > cache.end:
            for block in match.blocks(cache.end, position):
                cache.import_global(block)
            cache.restore_rings(rings)
        if position == pinned:
            cache.pin()
    return True


def record(store: PrefixStore, cache: Memory, tokens: list[int], stop: int, conversation: str | None) -> None:
    """The rings reach back a chunk, so a step need not end at `stop`."""
    if cache.can_truncate(stop):
        prefix = np.array(tokens[:stop], np.int64)
        store.add(prefix, cache.export_global, lambda: cache.snapshot_rings(stop, SPARE_ROWS), conversation)


def snapshot_stops(turn_starts: list[int], length: int, is_shifting: bool) -> set[int]:
    """Where a later prompt is likely to part from this one."""
    spaced = [start for before, start in pairwise(turn_starts) if start // TURN_SPACING > before // TURN_SPACING]
    stops = {turn_starts[0], *spaced[-MOST_TURNS:], length}
    if length - turn_starts[-1] > SPARE_ROWS:
        stops.add(turn_starts[-1])
    return stops | set(range(0, length, SNAPSHOT_STRIDE) if is_shifting else ())


def explain_miss(store: PrefixStore, turn_starts: list[int], known: int, cached: int, has_diverged: bool) -> str:
    """`known` tokens of the prompt have been seen before. It names positions, never text, since it is logged."""
    if has_diverged:
        turn = sum(start <= known for start in turn_starts)
        place = f"in turn {turn}" if turn else "in the system text or tools"
        cause = f"the prompt differs from all that is cached at token {known}, {place}"
    else:
        cause = f"all after token {known} is new" if known else "nothing is cached"
    if cached < known:
        cause += f"; the window layers' last snapshot before that is at token {cached}"
    return cause if store.budget else f"{cause}; the prefix store is off"
