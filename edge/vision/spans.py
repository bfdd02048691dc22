"""A picture's place among the tokens. Its ids come from its content, so that no cache takes it for another."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge.api.pictures import Picture
from edge.vision.layouts import PictureLayout
from npu.arrays import Indices

FIRST_PICTURE_ID = 1 << 31  # above every vocabulary; the prefix cache has 32 bits for an id


@dataclass(frozen=True, eq=False)
class View:
    """What the encoder takes at once: a whole picture, or one of its tiles."""

    picture: Picture
    layout: PictureLayout
    index: int

    @functools.cached_property
    def key(self) -> bytes:
        """It stands for the view's pixels."""
        sizes = np.array([*self.layout.sizes, self.layout.view_size], "<i8").tobytes()
        return hashlib.sha256(self.picture.digest + sizes + self.index.to_bytes(4)).digest()

    def ids(self) -> list[int]:
        words = np.frombuffer(hashlib.shake_128(self.key).digest(4 * self.layout.grid.size), "<u4")
        return [word | FIRST_PICTURE_ID for word in words.tolist()]


class Span(NamedTuple):
    start: int
    view: View

    @property
    def stop(self) -> int:
        return self.start + self.view.layout.grid.size

    @property
    def rope_lag(self) -> int:
        """Under M-RoPE it takes as many positions as its longer side has tokens: this many fewer than its tokens."""
        grid = self.view.layout.grid
        return grid.size - max(grid)


def overlapping(spans: Sequence[Span], start: int, stop: int) -> list[Span]:
    return [span for span in spans if span.start < stop and start < span.stop]


def without_tokens(spans: Sequence[Span], start: int, stop: int) -> tuple[Span, ...]:
    """Once the tokens from `start` to `stop` are cut out. No cut goes through a span."""
    later = (span._replace(start=span.start - (stop - start)) for span in spans if span.start >= stop)
    return *(span for span in spans if span.start < start), *later


def rope_offsets(spans: Sequence[Span], start: int, stop: int) -> Indices | int:
    """M-RoPE's positions for those tokens, less their indices: [3, tokens], or one number outside pictures."""
    before = -sum(span.rope_lag for span in spans if span.stop <= start)
    if not (within := overlapping(spans, start, stop)):
        return before
    offsets = np.full((3, stop - start), before)
    for span in within:
        places = np.arange(max(start, span.start), min(stop, span.stop))
        rows, columns = np.divmod(places - span.start, span.view.layout.grid.columns)
        offsets[:, places - start] += np.stack([0 * rows, rows, columns]) - (places - span.start)
        offsets[:, span.stop - start :] -= span.rope_lag
    return offsets
