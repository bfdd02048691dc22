"""Chooses the next token."""

from collections.abc import Sequence

import numpy as np

from edge.engine.request import Request
from edge.errors import RequestError
from npu.arrays import Floats

PENALISED_TOKENS = 64


class Sampler:
    """In llama.cpp's order: repeat penalty, top-k, top-p, min-p, temperature."""

    def __init__(self, request: Request, suppressed: Sequence[int] = ()) -> None:
        self._request = request
        self._suppressed = list(suppressed)
        self._random = np.random.default_rng(None if request.seed is None else request.seed % 2**64)

    def sample(self, logits: Floats, history: Sequence[int]) -> int:
        """Changes `logits`."""
        request = self._request
        logits[self._suppressed] = -np.inf
        if request.repeat_penalty != 1:
            recent = list(set(history[-PENALISED_TOKENS:]))
            logits[recent] *= np.where(logits[recent] > 0, 1 / request.repeat_penalty, request.repeat_penalty)
        best = int(logits.argmax())  # a NaN wins
        if not np.isfinite(logits[best]):
            raise RequestError("internal", "the model's output is not finite; try --kv f32, or convert the model again")
        if request.temperature == 0:
            return best
        is_limited = 0 < request.top_k < len(logits)
        candidates = np.argpartition(logits, -request.top_k)[-request.top_k :] if is_limited else np.arange(len(logits))
        candidates = candidates[np.argsort(-logits[candidates])]
        gaps = logits[candidates].astype(np.float64) - logits[best]
        weights = np.exp(gaps)
        totals = np.cumsum(weights)
        kept = min(np.searchsorted(totals, request.top_p * totals[-1]) + 1, np.count_nonzero(weights >= request.min_p))
        with np.errstate(over="ignore"):
            totals = np.cumsum(np.exp(gaps[:kept] / request.temperature))
        return int(candidates[np.searchsorted(totals, self._random.random() * totals[-1])])
