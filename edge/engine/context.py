"""Decides which tokens are in the cache: what is reused, what is read, and what is rolled away."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edge.api.errors import RequestError
from edge.engine.prefixes import reuse
from edge.engine.prefixes.shifting import Move, find_moves
from edge.engine.prefixes.store import Match, Parked, PrefixStore, common_length
from edge.text.prompt import Prompt
from npu.arrays import Floats
from npu.cache.blocks import KvBlock
from npu.executor import Executor

FREED_SHARE = 0.25  # of the room behind the prefix, so that rolls are rare


class Reuse(NamedTuple):
    cached: int  # tokens that need not be read, the shifted ones included
    shifted: int
    diverged_at: int | None
    miss: str | None


class RollingContext:
    def __init__(self, executor: Executor, store_bytes: int = 0, least_shifted: int | None = None) -> None:
        self.tokens: list[int] = []  # what the cache holds
        self.dropped_turns = 0  # by the present request
        self.rolled = False
        self.step_seconds: float | None = None  # about how long a step of the prompt may take
        self.store = PrefixStore(executor.cache, store_bytes)
        self._executor = executor
        self._cache = executor.cache
        self._least_shifted = least_shifted
        self._tokens_per_second = 0.0
        self._conversation: str | None = None
        self._turn_starts = [0]
        self._shared_length = 0
        self._prompt: list[int] = []
        self._moves: list[Move] = []
        self._stops: list[int] = []  # still to be recorded, the first last
        self._first_shifted: int | None = None
        # The rings after the last prompt: a template may rewrite an answer that is too long to rewind.
        self._checkpoint: KvBlock | None = None

    def reset(self) -> None:
        self._cache.reset()
        self._follow_cache()

    def begin(self, prompt: Prompt, conversation: str | None) -> Reuse:
        """Keeps, or fetches from the store, all that the prompt can use."""
        self._check_fits(prompt)
        self._turn_starts, self._shared_length = list(prompt.turn_starts), prompt.shared_length
        self.dropped_turns, self.rolled = 0, False
        self._switch_to(conversation)
        pinned, tokens = self._pinned, prompt.tokens
        if len(tokens) >= self._cache.context:
            count = self._drop_turns(len(tokens))
            if conversation is not None:
                self._fetch(tokens)
                if len(self.tokens) > pinned + count:
                    self._roll(count)
            tokens = tokens[:pinned] + tokens[pinned + count :]
        held, live = len(self.tokens), self._common_length(tokens)
        match = self._fetch(tokens)
        cached, known = len(self.tokens), max(live, match.length)
        self._prompt = tokens
        self._plan(match, conversation)
        shifted = sum(move.stop - move.start for move in self._moves)
        if cached == len(tokens) - 1:
            return Reuse(cached, 0, None, None)
        last = match.path[-1] if match.path else self.store.root
        has_rivals = (live == known < held) or (match.length == known and (last.stop > known or bool(last.children)))
        has_diverged = has_rivals and known < len(tokens) - 1
        miss = reuse.explain_miss(self.store, self._turn_starts, known, cached, has_diverged)
        return Reuse(cached + shifted, shifted, known if has_diverged else None, miss)

    def read(self) -> Iterator[Floats]:
        """Reads the rest of the prompt, yielding after each chunk. The last yield has the logits."""
        self._record_stops()
        yield from self._read_to(self._pinned)
        if self._cache.pinned_length != self._pinned:
            self._cache.pin()
        yield from self._read_to(len(self._prompt))
        self._checkpoint = self._cache.snapshot_rings(spare=reuse.SPARE_ROWS)

    def append(self, token: int, draft: list[int], is_certain: bool = False) -> tuple[int, list[Floats]]:
        """Adds a token of the answer and as much of the draft as fits.

        Returns how much that was, and logits for each token, or only for the last if the draft is certain.
        """
        if len(self.tokens) == self._cache.context:
            self._roll(self._drop_turns(len(self.tokens)) or self._freed_tokens)
        tokens = [token, *draft][: min(self._cache.chunk, self._cache.context - len(self.tokens))]
        logits = self._executor.run(tokens, range(len(tokens) - 1 if is_certain else 0, len(tokens)))
        self.tokens += tokens
        return len(tokens) - 1, list(logits)

    def take_back(self, count: int) -> None:
        """Of the last step's tokens."""
        if count:
            self._cache.truncate(self._cache.end - count)
            self._follow_cache()

    def finish(self) -> None:
        self._moves = []
        self._record(len(self.tokens))
        path = self.store.match(np.array(self._prompt[: self._shared_length], np.int64)).path
        for node in (node for node in path if node.stop <= self._shared_length):
            node.uses += 1
        if path:
            self.store.touch(path[-1])

    @property
    def _pinned(self) -> int:
        return self._turn_starts[0]

    @property
    def _freed_tokens(self) -> int:
        return max(1, int((self._cache.context - self._pinned) * FREED_SHARE))

    def _check_fits(self, prompt: Prompt) -> None:
        context, pinned = self._cache.context, prompt.turn_starts[0]
        last_turn = len(prompt.tokens) - prompt.turn_starts[-1]
        if pinned + last_turn >= context:
            raise RequestError(
                "context_exceeded",
                f"the system text and tools take {pinned} tokens and the last turn {last_turn}, which with the answer "
                f"exceeds the context of {context}; shorten them or raise --context",
            )

    def _switch_to(self, conversation: str | None) -> None:
        """A rolled or shifted cache carries traces of text that is gone, so it serves only its own conversation."""
        previous, self._conversation = self._conversation, conversation
        if conversation is None or conversation != previous:
            if self._cache.start and previous is not None and self._first_shifted is None and self.store.budget:
                self.store.park(previous, Parked(list(self.tokens), self._cache.export_state(), self._checkpoint))
            if self._cache.start:
                self._restore_pinned()
            if self._first_shifted is not None:
                self._rewind(self._first_shifted)
            if conversation is not None and (parked := self.store.unpark(conversation)):
                self._cache.import_state(parked.state)
                self.tokens, self._checkpoint = parked.tokens, parked.checkpoint
        if self._cache.start and self._cache.pinned_length != self._pinned:
            self._restore_pinned()

    def _common_length(self, tokens: list[int]) -> int:
        """The last token is always run, for its logits."""
        return common_length(np.array(self.tokens, np.int64), np.array(tokens[:-1], np.int64))

    def _fetch(self, tokens: list[int]) -> Match:
        """Leaves in the cache the longest beginning of `tokens` that it or the store can give."""
        kept = self._rewind(self._common_length(tokens))
        match = self.store.match(np.array(tokens[:-1][: self._cache.context], np.int64))
        if reuse.restore(self.store, self._cache, match, self._pinned, better_than=kept):
            self.tokens, self._checkpoint, self._first_shifted = tokens[: self._cache.length], None, None
        return match

    def _plan(self, match: Match, conversation: str | None) -> None:
        tokens, cached, least = self._prompt, len(self.tokens), self._least_shifted
        stops = reuse.snapshot_stops(self._turn_starts, len(tokens), is_shifting=least is not None)
        stops.add(self._shared_length)
        if self.store.restorable(match, match.length)[0] < match.length:
            stops.add(match.length)  # prompts have now been seen to part here
        self._stops = sorted((stop for stop in stops if stop >= cached), reverse=True)
        if least is not None and not self._cache.start:
            moves = find_moves(self.store, match, np.array(tokens[:-1], np.int64), self._pinned, least, conversation)
            self._moves = [move for move in moves if move.start >= cached]
        else:
            self._moves = []

    def _read_to(self, stop: int) -> Iterator[Floats]:
        while self._moves and self._moves[0].start < stop:
            move = self._moves.pop(0)
            yield from self._feed_to(move.start)
            self._cache.append_moved(move.blocks, move.rings, move.distance)
            self._first_shifted = move.start if self._first_shifted is None else self._first_shifted
            self.tokens += self._prompt[move.start : move.stop]
        yield from self._feed_to(stop)

    def _feed_to(self, stop: int) -> Iterator[Floats]:
        while tokens := self._prompt[len(self.tokens) : min(stop, len(self.tokens) + self._stride())]:
            started, is_last = time.perf_counter(), len(self.tokens) + len(tokens) == len(self._prompt)
            logits = self._executor.run(tokens, [len(tokens) - 1] if is_last else [])
            if len(tokens) >= self._executor.least_batch:
                self._tokens_per_second = len(tokens) / (time.perf_counter() - started)
            self.tokens += tokens
            self._record_stops()
            yield logits

    def _stride(self) -> int:
        if self.step_seconds is None:
            return self._cache.chunk
        batch = self._executor.least_batch
        return min(self._cache.chunk, batch * max(1, int(self._tokens_per_second * self.step_seconds / batch)))

    def _record_stops(self) -> None:
        while self._stops and self._stops[-1] <= len(self.tokens):
            self._record(self._stops.pop())

    def _record(self, stop: int) -> None:
        """Only what a cold run would give enters the store."""
        if self.store.budget and not self._cache.start and self._first_shifted is None:
            reuse.record(self.store, self._cache, self.tokens, stop, self._conversation)

    def _drop_turns(self, length: int) -> int:
        """Gives up the oldest turns, never the last, to get `length` well under the context. Returns their tokens."""
        starts, pinned = self._turn_starts, self._pinned
        excess = length - self._cache.context + self._freed_tokens
        turns = next((index for index, start in enumerate(starts) if start - pinned >= excess), len(starts) - 1)
        count = starts[turns] - pinned
        self._turn_starts = [start - count for start in starts[turns:]]
        self.dropped_turns += turns
        self.rolled = True
        return count

    def _roll(self, count: int) -> None:
        self._cache.roll(count)
        if self._first_shifted is not None:
            self._first_shifted = min(self._first_shifted, self._pinned)
        del self.tokens[self._pinned : self._pinned + count]
        if self._checkpoint and self._checkpoint.stop <= self._cache.start + self._pinned:
            self._checkpoint = None

    def _rewind(self, length: int) -> int:
        """Keeps as many of the first `length` tokens as the rings allow, and returns that number."""
        cache = self._cache
        if cache.pinned_length != self._pinned:
            length = min(length, self._pinned)  # the new prefix can only be pinned at its end
        if cache.start and length <= self._pinned:
            self._restore_pinned()
        if not self._cut(length) and self._checkpoint:
            cache.restore_rings(self._checkpoint)
        if not self._cut(length) and cache.pinned_length is not None:
            self._restore_pinned()
        if not self._cut(length):
            self.reset()
        return len(self.tokens)

    def _cut(self, length: int) -> bool:
        end = min(self._cache.start + length, self._cache.end)
        possible = self._cache.can_truncate(end)
        if possible:
            self._cache.truncate(end)
            self._follow_cache()
        return possible

    def _restore_pinned(self) -> None:
        self._cache.restore_pinned()
        self._checkpoint = None
        self._follow_cache()

    def _follow_cache(self) -> None:
        del self.tokens[self._cache.length :]
        if self._checkpoint and self._checkpoint.stop > self._cache.end:
            self._checkpoint = None
        if self._first_shifted is not None and self._first_shifted >= len(self.tokens) and not self._cache.start:
            self._first_shifted = None
