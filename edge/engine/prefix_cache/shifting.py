"""After an edit in the middle of a prompt: finds the runs that follow it unchanged, to be moved and not prefilled.

A moved run was computed after other text, so this is approximate.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edge.engine.prefix_cache.tree import PrefixCache, PrefixMatch, common_length
from edge.vision.spans import FIRST_PICTURE_ID
from npu.arrays import Indices
from npu.cache.blocks import Checkpoint, KvBlock


class Move(NamedTuple):
    start: int  # in the new prompt
    stop: int
    source: int  # where it starts in the old one
    blocks: list[KvBlock]
    checkpoint: Checkpoint  # at its old end


def find_moves(
    cache: PrefixCache, match: PrefixMatch, keys: Indices, pinned: int, least: int, conversation: str | None
) -> Iterator[Move]:
    """No move spans the end of the pinned prefix, which needs a checkpoint."""
    donor = _donor(cache, match, conversation)
    if not donor.path:
        return
    old, restorable = np.concatenate([node.keys for node in donor.path]), cache.restorable(donor)
    if (old & FIRST_PICTURE_ID).any() or (keys & FIRST_PICTURE_ID).any():
        return  # the text after a picture carries traces of it
    runs = {hash(old[at : at + least].tobytes()): at for at in range(len(old) - least, match.length - 1, -1)}
    start = match.length
    while start + least <= len(keys):
        source = runs.get(hash(keys[start : start + least].tobytes()))
        if source is None:
            start += 1
            continue
        end = source + common_length(old[source:], keys[start : pinned if start < pinned else None])
        stop = max((min(end, lengths[-1]) for lengths in restorable if lengths and lengths[0] <= end), default=0)
        if stop - source >= least:
            blocks = list(donor.blocks(source, stop))
            yield Move(start, start + stop - source, source, blocks, cache.checkpoint_at(donor, stop))
        start += max(1, end - source)


def _donor(cache: PrefixCache, match: PrefixMatch, conversation: str | None) -> PrefixMatch:
    """The last used prompt that begins like this one. Of another conversation, only system text and tools are taken."""
    node = match.path[-1] if match.path else cache.root
    if node.stop > match.length and not (node.uses or node.conversation == conversation):
        return PrefixMatch([], 0)
    while usable := [child for child in node.children.values() if child.uses or child.conversation == conversation]:
        node = usable[-1]
    return PrefixMatch(node.path(), node.stop)
