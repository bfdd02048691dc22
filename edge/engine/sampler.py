"""Chooses the next token."""

from collections.abc import Sequence

import numpy as np

from edge.api.errors import RequestError
from edge.api.request import Request
from npu.arrays import Flags, Floats
from npu.executor import TopTokens

PENALISED_TOKENS = 64


class Sampler:
    """In llama.cpp's order: penalties, top-k, top-p, min-p, temperature."""

    def __init__(self, request: Request, suppressed: Sequence[int] = (), vocabulary_size: int | None = None) -> None:
        self._vocabulary_size = vocabulary_size  # a model may have more logits than tokens
        self._request = request
        self._suppressed = list(suppressed)
        self._unwanted: list[int] = []
        self._has_penalties = request.repeat_penalty != 1 or request.presence_penalty or request.frequency_penalty
        self._random = np.random.default_rng(None if request.seed is None else request.seed % 2**64)

    def suppress(self, tokens: Sequence[int]) -> None:
        """For the rest of the answer, except where a grammar leaves no other token."""
        self._unwanted += tokens

    def top_tokens(self, history: Sequence[int], draft: Sequence[int] = ()) -> TopTokens | None:
        """What it needs of the unmasked logits after the history, and after each token of a draft. None: all."""
        request = self._request
        count = 1 if request.temperature == 0 else request.top_k
        if count < 1 or request.repeat_penalty < 1 or min(request.presence_penalty, request.frequency_penalty) < 0:
            return None  # a reward could lift any token to the top
        recent, avoided = [*history[-PENALISED_TOKENS:], *draft], self._suppressed + self._unwanted
        ignored = [
            avoided + (recent[max(0, stop - PENALISED_TOKENS) : stop] if self._has_penalties else [])
            for stop in range(len(recent) - len(draft), len(recent) + 1)
        ]
        return TopTokens(count, ignored, self._vocabulary_size)

    def sample(self, logits: Floats, history: Sequence[int], allowed: Flags | None = None) -> int:
        """Changes `logits`. A grammar's mask goes before the model's own list of tokens to avoid."""
        request, logits = self._request, logits[: self._vocabulary_size]
        if allowed is None:
            logits[self._suppressed] = -np.inf
        else:
            logits = np.where(allowed, logits, np.float32(-np.inf))
        if self._unwanted and (allowed is None or allowed.sum() > allowed[self._unwanted].sum()):
            logits[self._unwanted] = -np.inf
        if self._has_penalties:
            recent, counts = np.unique(np.array(history[-PENALISED_TOKENS:], int), return_counts=True)
            recent, counts = recent[recent < len(logits)], counts[recent < len(logits)]  # not a picture's ids
            logits[recent] *= np.where(logits[recent] > 0, 1 / request.repeat_penalty, request.repeat_penalty)
            logits[recent] -= request.presence_penalty + counts * request.frequency_penalty
        best = int(logits.argmax())  # a NaN wins
        if not np.isfinite(logits[best]):
            raise RequestError("internal", "the model's output is not finite; try --kv f32, or convert the model again")
        if request.temperature == 0:
            return best
        candidates = np.flatnonzero(logits > -np.inf)
        if 0 < request.top_k < len(candidates):
            values = logits if len(candidates) == len(logits) else logits[candidates]
            candidates = candidates[np.argpartition(values, -request.top_k)[-request.top_k :]]
        candidates = candidates[np.argsort(-logits[candidates])]
        gaps = logits[candidates].astype(np.float64) - logits[best]
        weights = np.exp(gaps)
        totals = np.cumsum(weights)
        kept = min(np.searchsorted(totals, request.top_p * totals[-1]) + 1, np.count_nonzero(weights >= request.min_p))
        with np.errstate(over="ignore"):
            totals = np.cumsum(np.exp(gaps[:kept] / request.temperature))
        return int(candidates[np.searchsorted(totals, self._random.random() * totals[-1])])
