"""Shares a batch out among the prefill graph, the decode graph and the kernels."""

from typing import Literal, NamedTuple

from npu.executor import Batch
from npu.intel.shapes import PROMPT_TOKENS

Worker = Literal["prefill", "decode", "kernels"]


class StepPiece(NamedTuple):
    worker: Worker
    start: int
    stop: int


def cut_batch(batch: Batch, least_run: int | None, has_decode_graph: bool) -> list[StepPiece]:
    """The prefill graph gives no logits. It takes runs of at least `least_run` tokens, or with None, none."""
    count, wanted = len(batch.tokens), set(batch.wanted)
    barred = wanted | set(range(count - batch.tentative, count))
    span_stops = {span.start: span.stop for span in batch.bidirectional}
    pieces: list[StepPiece] = []
    start = 0
    while start < count:
        reach = next(at for at in range(start, count + 1) if at in barred or at in (count, start + PROMPT_TOKENS))
        reach = next((span.start for span in batch.bidirectional if span.start < reach < span.stop), reach)
        stop = span_stops.get(start, start + 1)
        if least_run and reach - start >= least_run:
            pieces.append(StepPiece("prefill", start, reach))
        elif has_decode_graph and stop == start + 1 and (least_run or start in wanted):
            pieces.append(StepPiece("decode", start, stop))
        else:
            is_joined = pieces and pieces[-1].worker == "kernels"
            pieces.append(StepPiece("kernels", pieces.pop().start if is_joined else start, stop))
        start = pieces[-1].stop
    return pieces
