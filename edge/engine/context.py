"""Decides which tokens are in the cache: what is reused, what is read, and what is rolled away."""

from collections.abc import Iterator, Sequence

from edge.errors import RequestError
from edge.text.prompt import Prompt
from npu.arrays import Floats
from npu.cache.kv_cache import KvBlock
from npu.executor import Executor, feed

FREED_SHARE = 0.25  # of the room behind the prefix, so that rolls are rare


class RollingContext:
    def __init__(self, executor: Executor) -> None:
        self.tokens: list[int] = []  # what the cache holds
        self.dropped_turns = 0  # by the present request
        self.rolled = False
        self._executor = executor
        self._cache = executor.cache
        self._conversation: str | None = None
        self._turn_starts = [0]
        self._unread: list[int] = []
        # The rings after the last prompt: a template may rewrite an answer that is too long to rewind.
        self._checkpoint: KvBlock | None = None

    def reset(self) -> None:
        self._cache.reset()
        self._follow_cache()

    def begin(self, prompt: Prompt, conversation: str | None) -> int:
        """Keeps what the prompt can use, and returns how many tokens that is."""
        self._check_fits(prompt)
        is_continued = conversation is not None and conversation == self._conversation
        self._conversation, self._turn_starts = conversation, list(prompt.turn_starts)
        self.dropped_turns, self.rolled = 0, False
        pinned, tokens = self._pinned, prompt.tokens
        if self._cache.start and not (is_continued and self._cache.pinned_length == pinned):
            self._restore_pinned()  # a rolled cache still carries traces of what it dropped
        if len(tokens) >= self._cache.context:
            count = self._drop_turns(len(tokens))
            shared = _common_length(self.tokens, tokens[:-1])
            if is_continued and shared > pinned + count and self._rewind(shared) > pinned + count:
                self._roll(count)
            tokens = tokens[:pinned] + tokens[pinned + count :]
        cached = self._rewind(_common_length(self.tokens, tokens[:-1]))
        self._unread = tokens[cached:]
        return cached

    def read(self) -> Iterator[Floats]:
        """Reads the rest of the prompt, yielding after each chunk. The last yield has the logits."""
        prefix_left = max(0, self._pinned - len(self.tokens))
        yield from self._feed(self._unread[:prefix_left], last_logits=False)
        if self._cache.pinned_length != self._pinned:
            self._cache.pin()
        yield from self._feed(self._unread[prefix_left:], last_logits=True)
        self._checkpoint = self._cache.snapshot_rings()

    def append(self, token: int) -> Floats:
        """Adds a token of the answer, rolling first if the cache is full."""
        if len(self.tokens) == self._cache.context:
            self._roll(self._drop_turns(len(self.tokens)) or self._freed_tokens)
        return next(self._feed([token], last_logits=True))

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
        possible = self._cache.can_rewind(end)
        if possible:
            self._cache.rewind(end)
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

    def _feed(self, tokens: list[int], last_logits: bool) -> Iterator[Floats]:
        before = len(self.tokens)
        for logits in feed(self._executor, tokens, last_logits):
            self.tokens += tokens[len(self.tokens) - before : self._cache.length - before]
            yield logits


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
