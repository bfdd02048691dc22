"""A model's sight: it lays pictures out, encodes their views step by step, and keeps the latest rows by content."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from edge.api.pictures import Picture
from edge.vision.layouts import TEMPLATE_MARKUP, PictureLayout, Size, lay_out
from edge.vision.spans import FIRST_PICTURE_ID, Span, View, overlapping, rope_offsets
from npu.arrays import Bytes, Floats
from npu.executor import Batch
from npu.spec import ModelSpec
from npu.vision.checked import CheckedEncoder
from npu.vision.encoder import Steps
from npu.vision.spec import ROW_CACHE_BYTES


@dataclass
class Encoding:
    """One sequence's work on its pictures, which waits here while another sequence runs."""

    view: View | None = None
    steps: Steps[Floats] | None = None
    pixels: list[Bytes] = field(default_factory=list)  # of all the views of that view's picture
    finished: set[bytes] = field(default_factory=set)  # the digests of the pictures that it has had to encode

    def stop(self) -> None:
        self.view, self.steps, self.pixels = None, None, []


class Sight:
    def __init__(self, encoder: CheckedEncoder, model: ModelSpec, budget: int) -> None:
        """`budget` is the most tokens of one picture."""
        self.encoder, self.budget = encoder, budget
        self.template_markup = TEMPLATE_MARKUP[encoder.spec.family]
        self._is_bidirectional = model.bidirectional_pictures
        self._has_m_rope = any(rope.axes for rope in model.ropes)
        self._rows: dict[bytes, Floats] = {}  # by the view's key, the last used last

    def layout(self, picture: Picture) -> PictureLayout:
        return lay_out(self.encoder.spec, Size(picture.header.width, picture.header.height), self.budget)

    def views(self, picture: Picture) -> list[View]:
        layout = self.layout(picture)
        return [View(picture, layout, index) for index in range(len(layout.boxes))]

    def chunk_stop(self, spans: Sequence[Span], start: int, stop: int) -> int:
        """Where a chunk may end. A bidirectional picture is never cut: the chunk ends before it, or with it."""
        for span in spans if self._is_bidirectional else ():
            if span.start < stop < span.stop:
                return span.start if start < span.start else span.stop
        return stop

    def encode_step(self, spans: Sequence[Span], encoding: Encoding) -> bool:
        """Takes one step towards the rows of these spans. False, with nothing done, once they are all there."""
        keys = [span.view.key for span in spans]
        self._rows |= {key: self._rows.pop(key) for key in keys if key in self._rows}
        view = next((span.view for span in spans if span.view.key not in self._rows), None)
        if view is None:
            return False
        if not (encoding.steps and encoding.view and encoding.view.key == view.key):
            from edge.vision.decoding import decode_views  # a daemon that only reads text never pays for Pillow

            if not (encoding.view and encoding.view.picture.digest == view.picture.digest):
                encoding.pixels = decode_views(view.picture, view.layout)
            encoding.view, encoding.steps = view, self.encoder.encode(encoding.pixels[view.index])
        try:
            next(encoding.steps)
        except StopIteration as end:
            self._rows[view.key], encoding.steps = end.value, None
            encoding.finished.add(view.picture.digest)
            while sum(rows.nbytes for rows in self._rows.values()) > ROW_CACHE_BYTES and self._rows.keys() - keys:
                del self._rows[next(key for key in self._rows if key not in keys)]
        return True

    def with_pictures(self, batch: Batch, spans: Sequence[Span], start: int) -> Batch:
        """For a batch whose first token has that index. `encode_step` must have finished its spans."""
        stop = start + len(batch.tokens)
        rows = {
            max(0, span.start - start): self._rows[span.view.key][max(0, start - span.start) : stop - span.start]
            for span in overlapping(spans, start, stop)
        }
        return replace(
            batch,
            tokens=[token if token < FIRST_PICTURE_ID else 0 for token in batch.tokens],  # as Gemma's second table asks
            rows=rows,
            rope_offsets=rope_offsets(spans, start, stop) if self._has_m_rope else 0,
            bidirectional=[range(at, at + len(each)) for at, each in rows.items() if self._is_bidirectional],
        )

    def rope_lag(self, spans: Sequence[Span]) -> int:
        """How many fewer RoPE positions than tokens they take."""
        return sum(span.rope_lag for span in spans) if self._has_m_rope else 0

    def forget(self) -> None:
        self._rows.clear()
