"""After an edit in the middle of a prompt: finds the runs that follow it unchanged, to be moved and not read again.

A moved run was computed after other text, so this is approximate.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edge.engine.prefixes.store import Match, PrefixStore, common_length
from npu.arrays import Indices
from npu.cache.blocks import KvBlock

SNAPSHOT_STRIDE = 256  # a run can only end at a snapshot, so there are more of them


class Move(NamedTuple):
    start: int  # in the new prompt
    stop: int
    distance: int
    blocks: list[KvBlock]  # at their old positions
    rings: KvBlock


def find_moves(
    store: PrefixStore, match: Match, tokens: Indices, pinned: int, least: int, conversation: str | None
) -> Iterator[Move]:
    """No move spans the end of the pinned prefix, where the cache must stop."""
    donor = _donor(store, match, conversation)
    if not donor.path:
        return
    old = np.concatenate([node.tokens for node in donor.path])
    runs = {hash(old[at : at + least].tobytes()): at for at in range(len(old) - least, match.length - 1, -1)}
    start = match.length
    while start + least <= len(tokens):
        source = runs.get(hash(tokens[start : start + least].tobytes()))
        if source is None:
            start += 1
            continue
        length = common_length(old[source:], tokens[start : pinned if start < pinned else None])
        stop, rings = store.restorable(donor, source + length)
        if stop - source >= least:
            blocks = list(donor.blocks(source, stop))
            yield Move(start, start + stop - source, start - source, blocks, rings.between(source, stop))
        start += max(1, length)


def _donor(store: PrefixStore, match: Match, conversation: str | None) -> Match:
    """The last used prompt that begins like this one. Of another conversation, only system text and tools are taken."""
    node = match.path[-1] if match.path else store.root
    if node.stop > match.length and not (node.uses or node.conversation == conversation):
        return Match([], 0)
    while usable := [child for child in node.children.values() if child.uses or child.conversation == conversation]:
        node = usable[-1]
    return Match(node.path(), node.stop)
