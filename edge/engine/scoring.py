"""A sequence that scores continuations of its prompt, by evaluating them and rolling them back."""

import math
from collections import defaultdict
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edge.api.answer import Usage
from edge.api.errors import RequestError
from edge.api.work import Complete, Logprobs, Preamble, Score
from edge.engine.live_context import LiveContext
from edge.engine.prefix_cache.tree import common_length
from edge.engine.sequence import Owner, Phase, Sequence
from edge.text.prompt import Prompt
from edge.text.tokenizer import Tokenizer
from npu.arrays import Floats
from npu.cache.blocks import Checkpoint

ROOM = 256  # tokens that must be free behind the prompt; a continuation that does not fit gets no score
LIKELY = math.log(0.3)  # such a branch is followed, whatever the bonuses
LINE_END = -1  # in place of a token: any that ends a line


class _Need(NamedTuple):
    tokens: list[int]  # after the prompt
    rows: int  # of log-probabilities, for what follows each of the last tokens


Evaluating = Generator[_Need, list[Floats], Logprobs]


class Scorer(Sequence):
    """It can be suspended between any two steps. Its tokens are tentative; only for many does it take a checkpoint."""

    def __init__(
        self,
        preamble: Preamble,
        prompt: Prompt,
        owner: Owner,
        tokenizer: Tokenizer,
        context: int,
        path: Callable[[str], list[int]],
    ) -> None:
        """`path` is `path_of`, with a cache."""
        super().__init__(prompt, owner)
        self.preamble = preamble
        self.result: Logprobs | None = None  # of the last query
        self._tokenizer = tokenizer
        self._context = context
        self._path = path
        self._scored = 0  # tokens
        self._line_ends = list({*self._encode("\n"), *self._encode("\n\n"), *tokenizer.vocabulary.stop_ids})
        self._work: Evaluating | None = None
        self._need = _Need([], 0)
        self._rows: list[Floats] = []
        self._after_prompt: Floats | None = None
        self._checkpoint: Checkpoint | None = None

    @property
    def phase(self) -> Phase:
        return "prefill" if self._after_prompt is None else "decode"

    @property
    def is_finished(self) -> bool:
        return self.result is not None

    @property
    def usage(self) -> Usage:
        return replace(self._prompt_usage(), weighed_tokens=self._scored)

    def ask(self, query: Score | Complete) -> None:
        self.result, self._work = None, self._score(query) if isinstance(query, Score) else self._complete(query)
        if self._after_prompt is not None:
            self._go_on(None)

    def begin(self, live: LiveContext, prompt_logits: Floats) -> None:
        """When the memory holds just the prompt; again, if a suspended sequence has replayed it."""
        is_first = self._after_prompt is None
        self._after_prompt, self._checkpoint = _log_softmax(prompt_logits), None
        self.owner.stopwatch.switch("decode")
        if is_first:
            self._go_on(None)

    def step(self, live: LiveContext, max_chunk: int) -> int:
        """Evaluates one chunk, and returns its size."""
        length, tokens = len(self.tokens), self.tokens + self._need.tokens
        first_row = len(tokens) - self._need.rows + len(self._rows)
        held = common_length(np.array(live.tokens[length:]), np.array(tokens[length:first_row]))
        live.rewind(length + held, self._checkpoint)
        start = len(live.tokens)
        chunk = tokens[start : start + min(max_chunk, live.memory.chunk)]
        memory, stop = live.memory, start + len(chunk)
        if self._checkpoint is None and stop - length > memory.max_tentative:
            self._checkpoint = memory.checkpoint(memory.start + length)
        logits = live.evaluate(chunk, max(0, stop - first_row), tentative=min(stop - length, memory.max_tentative))
        self._rows += map(_log_softmax, logits)
        self._scored += len(chunk)
        if len(self._rows) == self._need.rows:
            self._go_on(self._rows)
        return len(chunk)

    def roll_back(self, live: LiveContext) -> None:
        if self._after_prompt is not None and len(live.tokens) > len(self.tokens):
            live.rewind(len(self.tokens), self._checkpoint)

    def _go_on(self, rows: list[Floats] | None) -> None:
        assert self._work and self._after_prompt is not None
        try:
            need = next(self._work) if rows is None else self._work.send(rows)
            while not need.tokens:
                need = self._work.send([self._after_prompt])
        except StopIteration as end:
            self.result = end.value
        else:
            self._need, self._rows = need, [self._after_prompt] if need.rows > len(need.tokens) else []

    def _score(self, query: Score) -> Evaluating:
        """Walks the tree of the continuations' tokens, likeliest first. A stretch without a fork is one batch."""
        found: Logprobs = {}
        text, best, bonus = self._encode(query.text), -math.inf, query.continuations.__getitem__
        room = self._context - len(self.tokens) - len(text)
        paths = {each: path for each in query.continuations if 0 < len(path := self._path(each)) <= room}
        margin = math.log(query.least_share) if query.least_share else -math.inf
        branches = [(0.0, 0.0, 0, list(paths))] if paths else []
        while branches:
            promise, logprob, depth, group = branches.pop()
            if promise < best + margin and logprob < LIKELY:
                continue
            path, fork = paths[group[0]], depth
            while all(len(paths[each]) > fork + 1 and paths[each][fork] == path[fork] for each in group):
                fork += 1
            rows = yield _Need(text + path[:fork], fork - depth + 1)
            logprob += sum(float(row[token]) for row, token in zip(rows, path[depth:fork], strict=False))
            following: dict[int, list[str]] = defaultdict(list)
            for each in group:
                following[paths[each][fork]].append(each)
            grown = []
            for token, members in following.items():
                step = np.logaddexp.reduce(rows[-1][self._line_ends]) if token == LINE_END else rows[-1][token]
                total = logprob + float(step)
                if ended := {each: total for each in members if len(paths[each]) == fork + 1}:
                    found, best = found | ended, max(best, total + max(map(bonus, ended)))
                if longer := [each for each in members if each not in ended]:
                    grown.append((total + max(map(bonus, longer)), total, fork + 1, longer))
            branches += sorted(grown)
        return {
            each: logprob
            for each, logprob in found.items()
            if logprob + bonus(each) >= best + margin or logprob >= LIKELY
        }

    def _complete(self, query: Complete) -> Evaluating:
        tokenizer, tokens, written, logprob = self._tokenizer, self._encode(query.text), b"", 0.0
        for _ in range(min(query.max_tokens, self._context - len(self.tokens) - len(tokens))):
            (row,) = yield _Need(tokens, 1)
            token = int(row[: len(tokenizer.vocabulary.tokens)].argmax())
            logprob += float(row[token])
            is_markup = token in tokenizer.control_ids or token in tokenizer.vocabulary.stop_ids
            written += query.stops[0].encode() if is_markup else tokenizer.piece(token)
            text = written.decode(errors="ignore")
            if stops := [text.index(stop) for stop in query.stops if stop in text]:
                return {text[: min(stops) + 1]: logprob}
            tokens = [*tokens, token]
        return {}

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode_plain(text, is_continuation=True)


def path_of(tokenizer: Tokenizer, continuation: str) -> list[int]:
    tokens = tokenizer.encode_plain(continuation.removesuffix("\n"), is_continuation=True)
    return tokens + [LINE_END] * continuation.endswith("\n")


def _log_softmax(logits: Floats) -> Floats:
    if not np.isfinite(peak := logits.max()):
        raise RequestError("internal", "the model's output is not finite; try --kv f32, or convert the model again")
    shifted = logits - peak
    logprobs: Floats = shifted - np.log(np.exp(shifted).sum())
    return logprobs
