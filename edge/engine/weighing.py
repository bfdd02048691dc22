"""Answers a decision's queries with likelihoods, by evaluating tokens after the prompt and rolling them back."""

from collections import defaultdict
from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np

from edge.api.errors import RequestError
from edge.engine.live_context import LiveContext
from edge.engine.prefix_cache.tree import common_length
from edge.home.decision import Decision
from edge.home.queries import Inquiry, Likelihoods, Weigh, Write
from edge.text.tokenizer import Tokenizer
from npu.arrays import Floats
from npu.cache.blocks import Checkpoint

ROOM = 256  # tokens that are kept free behind the prompt; a query that finds too little gets no likelihoods
LEAST_FOLLOWED = 0.03  # a less likely branch is not evaluated, and counts as 0


class _Need(NamedTuple):
    tokens: list[int]  # after the prompt
    rows: int  # of probabilities, for what follows each of the last tokens


Result = TypeVar("Result")
Evaluating = Generator[_Need, list[Floats], Result]


class Weighing:
    """It holds no state of the executor's but a checkpoint, so its sequence can be suspended between any two steps."""

    def __init__(self, inquiry: Inquiry[Decision], tokenizer: Tokenizer) -> None:
        self.decision: Decision | None = None
        self.prompt_logits: Floats | None = None  # from which the model goes on, if it is left to write the answer
        self.evaluated = 0  # tokens
        self._tokenizer = tokenizer
        self._work = self._answer(inquiry)
        self._need: _Need | None = None
        self._rows: list[Floats] = []
        self._room = 0
        self._checkpoint: Checkpoint | None = None

    def begin(self, context: LiveContext, prompt_logits: Floats) -> None:
        """When the context holds just the prompt; again, if a suspended sequence has replayed it."""
        self.prompt_logits, self._room = prompt_logits.copy(), context.room
        self._checkpoint = context.memory.checkpoint()
        if self._need is None:
            self._go_on(None)

    def step(self, context: LiveContext, prompt: list[int], max_chunk: int) -> int:
        """Evaluates one chunk, and returns its size. Once there is a decision, the context holds just the prompt."""
        assert self._need and self._checkpoint
        tokens = prompt + self._need.tokens
        first_row = len(tokens) - self._need.rows + len(self._rows)
        held = common_length(np.array(context.tokens[len(prompt) :]), np.array(tokens[len(prompt) : first_row]))
        context.rewind(len(prompt) + held, self._checkpoint)
        start = len(context.tokens)
        chunk = tokens[start : start + min(max_chunk, context.memory.chunk)]
        self._rows += map(_probabilities, context.evaluate(chunk, logits=max(0, start + len(chunk) - first_row)))
        self.evaluated += len(chunk)
        if len(self._rows) == self._need.rows:
            self._go_on(self._rows)
        if self.decision:
            context.rewind(len(prompt), self._checkpoint)
        return len(chunk)

    def _go_on(self, rows: list[Floats] | None) -> None:
        try:
            self._need, self._rows = next(self._work) if rows is None else self._work.send(rows), []
        except StopIteration as end:
            self.decision = end.value

    def _answer(self, inquiry: Inquiry[Decision]) -> Evaluating[Decision]:
        try:
            query = next(inquiry)
            while True:
                query = inquiry.send(
                    (yield from self._weigh(query) if isinstance(query, Weigh) else self._write(query))
                )
        except StopIteration as end:
            decision: Decision = end.value
            return decision

    def _weigh(self, query: Weigh) -> Evaluating[Likelihoods]:
        """Walks the tree of the options' tokens. A stretch without a fork is evaluated in one batch."""
        text = self._encode(query.text)
        found: Likelihoods = {}
        ending = [None] if query.ends_line else []  # None stands for any token that ends a line
        paths: dict[str, list[int | None]] = {option: [*self._encode(option), *ending] for option in query.options}
        line_ends = list({*self._encode("\n"), *self._encode("\n\n"), *self._tokenizer.vocabulary.stop_ids})
        branches = [(1.0, 0, list(paths))] if len(text) + max(map(len, paths.values())) <= self._room else []
        while branches:
            likelihood, depth, options = branches.pop()
            path = paths[options[0]]
            fork = depth
            while all(len(paths[each]) > fork + 1 and paths[each][fork] == path[fork] for each in options):
                fork += 1
            rows = yield _Need(text + [token for token in path[:fork] if token is not None], fork - depth + 1)
            for row, token in zip(rows, path[depth:fork], strict=False):
                likelihood *= float(row[token])
            following: dict[int | None, list[str]] = defaultdict(list)
            for option in options:
                following[paths[option][fork]].append(option)
            grown = []
            for token, group in following.items():
                share = likelihood * float(rows[-1][line_ends if token is None else [token]].sum())
                found |= {option: share for option in group if len(paths[option]) == fork + 1}
                if share >= LEAST_FOLLOWED and (longer := [option for option in group if option not in found]):
                    grown.append((share, fork + 1, longer))
            branches += sorted(grown, reverse=True)  # the likeliest last, since the next query goes on from it
        return found

    def _write(self, query: Write) -> Evaluating[Likelihoods]:
        tokens, line, likelihood = self._encode(query.text), b"", 1.0
        for _ in range(min(query.max_tokens, self._room - len(tokens))):
            (row,) = yield _Need(tokens, 1)
            token = int(row.argmax())
            likelihood *= float(row[token])
            if likelihood < query.least_likelihood:
                break
            is_markup = token in self._tokenizer.control_ids or token in self._tokenizer.vocabulary.stop_ids
            line += b"\n" if is_markup else self._tokenizer.piece(token)
            if b"\n" in line:
                return {line.partition(b"\n")[0].decode(errors="ignore").rstrip(): likelihood}
            tokens = [*tokens, token]
        return {}

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode_plain(text, is_continuation=True)


def _probabilities(logits: Floats) -> Floats:
    if not np.isfinite(peak := logits.max()):
        raise RequestError("internal", "the model's output is not finite; try --kv f32, or convert the model again")
    weights = np.exp(logits - peak)
    probabilities: Floats = weights / weights.sum()
    return probabilities
