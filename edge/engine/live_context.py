"""Carries out prefill plans and steps on the executor's memory, and keeps the prefix cache in step with it."""

import contextlib
import functools
import logging
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from edge.engine.contents import TOKEN_BYTES, Contents, SavedContext
from edge.engine.prefill_plan import CacheMatch, LiveMatch, PrefillLimits, PrefillPlan, Resume, Source, plan_prefill
from edge.engine.prefix_cache.shifting import Move, find_moves
from edge.engine.prefix_cache.tree import PrefixCache, PrefixMatch, cache_keys, common_length
from edge.text.prompt import Prompt
from edge.vision.sight import Encoding, Sight
from edge.vision.spans import overlapping, without_tokens
from npu.arrays import Flags, Floats, Indices
from npu.bundle.watch import BundleWatch
from npu.cache.blocks import Checkpoint
from npu.executor import Batch, Choose, Executor, TopTokens
from npu.footprint import PINNED_TOKENS

log = logging.getLogger(__name__)


@dataclass
class Prefill:
    """A plan, and what is left to do of it."""

    plan: PrefillPlan
    checkpoints: deque[int]
    moves: deque[Move] = field(default_factory=deque)
    moved_tokens: int = 0


class LiveContext:
    def __init__(
        self,
        executor: Executor,
        cache_bytes: int = 0,
        least_moved: int | None = None,
        watch: BundleWatch | None = None,
        sight: Sight | None = None,
    ) -> None:
        self._checked = watch.checked if watch else contextlib.nullcontext
        self.memory = executor.memory
        self.cache = PrefixCache(self.memory, cache_bytes)
        self._executor, self._sight = executor, sight
        self._least_moved = least_moved if self.memory.rollback else None  # recurrent state would never see the edit
        self._contents = Contents()
        self._before_draft: Checkpoint | None = None
        self._longest_refused = 0

    @property
    def tokens(self) -> list[int]:
        return self._contents.tokens

    @property
    def room(self) -> int:
        return self.memory.context - len(self.tokens)

    @property
    def is_exact(self) -> bool:
        """Whether a cold prefill of its tokens would give the same."""
        return not self.memory.start and self._contents.first_moved is None

    def reset(self) -> None:
        self.memory.reset()
        self._contents = Contents()

    def forget(self, conversation: str) -> None:
        if self._contents.conversation == conversation:
            self.reset()
        self.cache.forget_conversation(conversation)

    def begin(self, prompt: Prompt, conversation: str | None, is_continued: bool = True) -> Prefill:
        """Keeps, or restores from the prefix cache, all that the prompt can use."""
        self._switch_to(conversation, is_continued)
        keys = cache_keys(prompt.tokens[:-1], prompt.shared_length, conversation)
        live, match = self._match_live(prompt, conversation), self.cache.match(keys)
        last = match.path[-1] if match.path else self.cache.root
        offer = CacheMatch(match.length, self.cache.restorable(match), last.stop > match.length or bool(last.children))
        limits = PrefillLimits(
            self.memory.context, self.memory.slack, bool(self._least_moved), self._cache_note(prompt)
        )
        plan = plan_prefill(prompt, live, offer, limits)
        self._resume(plan.resume, prompt, live, match)
        self._contents.conversation, self._contents.shared_length = conversation, prompt.shared_length
        self._contents.spans = (prompt if plan.shift else plan.prompt).spans
        self.cache.lend(0)
        if plan.shift:
            self.shift(prompt.turn_starts[0], plan.shift)
        prefill = Prefill(plan, deque(plan.checkpoints))
        if self._least_moved and not self.memory.start and plan.prompt is prompt:
            moves = find_moves(self.cache, match, keys, prompt.turn_starts[0], self._least_moved, conversation)
            prefill.moves.extend(move for move in moves if move.start >= plan.cached)
        prefill.moved_tokens = sum(move.stop - move.start for move in prefill.moves)
        self.follow(prefill)
        return prefill

    def next_chunk(self, tokens: list[int], prefill: Prefill | None, most: int) -> list[int]:
        """Of those that are not yet held. It ends where a move begins, or before a checkpoint would be out of reach."""
        stop = len(self.tokens) + min(most, self.memory.chunk, self.room)
        if prefill and prefill.moves:
            stop = min(stop, prefill.moves[0].start)
        if prefill and prefill.checkpoints:
            stop = min(stop, prefill.checkpoints[0] + self.memory.rollback)
        if self._sight:
            stop = self._sight.chunk_stop(self._contents.spans, len(self.tokens), stop)
        return tokens[len(self.tokens) : stop]

    def encode_step(self, count: int, encoding: Encoding) -> bool:
        """One step of the encoder, if the next `count` tokens hold a picture whose rows are not yet known."""
        spans = overlapping(self._contents.spans, len(self.tokens), len(self.tokens) + count)
        if not (spans and self._sight):
            return False
        with self._checked():
            return self._sight.encode_step(spans, encoding)

    def evaluate(
        self,
        tokens: list[int],
        logits: int = 0,
        tentative: int = 0,
        allowed: Flags | None = None,
        top: TopTokens | None = None,
    ) -> Floats:
        """Returns logits for that many of the last tokens. The last `tentative` ones may then be rejected."""
        self._before_draft = self.memory.checkpoint() if tentative > self.memory.max_tentative else None
        wanted = range(len(tokens) - logits, len(tokens))
        with self._checked():
            rows = self._executor.run(self._with_pictures(Batch(tokens, wanted, allowed, tentative, top=top)))
        self.tokens.extend(tokens)
        return rows

    def draft(self, token: int, choose: Choose) -> None:
        """Asks the model's own drafter, as `DraftHead.draft` describes."""
        if drafter := self._executor.drafter:
            with self._checked():
                drafter.draft(token, choose)

    def reject(self, count: int) -> None:
        """Takes back the last tokens. Recurrent state without records goes back to before their whole step."""
        before, self._before_draft = self._before_draft, None
        if count and before:
            self.memory.restore(before)
        elif count:
            self.memory.truncate(self.memory.end - count)
        self._follow_memory()

    def rewind(self, length: int, earlier: Checkpoint | None = None) -> None:
        """Takes back the tokens of any number of steps. Where it cannot truncate, it goes back to `earlier`."""
        if self.memory.can_truncate(end := self.memory.start + length) or earlier is None:
            self.memory.truncate(end)
        else:
            self.memory.restore(earlier)
        self._follow_memory()

    def _with_pictures(self, batch: Batch) -> Batch:
        spans = self._contents.spans
        return self._sight.with_pictures(batch, spans, len(self.tokens)) if spans and self._sight else batch

    def follow(self, prefill: Prefill) -> None:
        """Takes the checkpoints, and makes the moves, that the prefill has reached."""
        while prefill.checkpoints and prefill.checkpoints[0] <= len(self.tokens):
            self._take_checkpoint(prefill.checkpoints.popleft(), prefill.plan)
        if prefill.moves and prefill.moves[0].start == len(self.tokens):
            move = prefill.moves.popleft()
            self.memory.append_moved(move.blocks, move.checkpoint, move.source, move.checkpoint.stop)
            self.tokens.extend(prefill.plan.prompt.tokens[move.start : move.stop])
            self._mark_moved(move.start)
            self.follow(prefill)

    def shift(self, keep: int, count: int) -> None:
        """Drops the `count` tokens after the first `keep`: the pinned prefix, or the whole prompt."""
        self.cache.lend(max(0, keep - PINNED_TOKENS) * self.memory.token_bytes)
        spans = self._contents.spans
        rope_lag = self._sight.rope_lag(overlapping(spans, keep, keep + count)) if self._sight else 0
        self.memory.shift(count, keep, self._contents.prompt_checkpoint, rope_lag)
        self._contents.spans = without_tokens(spans, keep, keep + count)
        del self.tokens[keep : keep + count]
        if self._contents.first_moved is not None:
            self._mark_moved(keep)

    def cache_tokens(self) -> None:
        """Adds all that is held to the prefix cache, if a cold prefill would give the same."""
        if not (self.cache.budget and self.is_exact):
            return
        keys, conversation = self._keys(len(self.tokens)), self._contents.conversation
        if pinned := self.memory.pinned:  # it may have been evicted while it stayed live
            for stop in (
                stop for stop in (self._contents.shared_length, pinned.stop) if pinned.earliest <= stop <= pinned.stop
            ):
                self.cache.add(keys[:stop], self.memory.export, functools.partial(pinned.until, stop), conversation)
        self.cache.add(keys, self.memory.export, self.memory.checkpoint, conversation)

    def finish(self) -> None:
        self._contents.spans = ()  # they keep the pictures' files alive
        self.cache_tokens()
        self.cache.count_use(self._keys(self._contents.shared_length))

    @property
    def saved_bytes(self) -> int:
        return self.memory.saved_bytes + self.memory.checkpoint_bytes + TOKEN_BYTES * len(self.tokens)

    def save(self) -> SavedContext:
        return SavedContext(replace(self._contents, tokens=list(self.tokens)), self.memory.save(), self.saved_bytes)

    def load(self, saved: SavedContext) -> None:
        self._switch_to(None)
        self.memory.load(saved.state)
        self._contents = saved.contents

    def _switch_to(self, conversation: str | None, is_continued: bool = True) -> None:
        """Rolled or moved tokens carry traces of text that is gone, so they serve only their own history."""
        previous = self._contents.conversation
        is_between_turns = self.memory.first_unshifted - self.memory.start == self._pinned_length
        if conversation is not None and conversation == previous and is_continued:
            if self.memory.start and not is_between_turns:
                self.drop_inexact()
            return
        can_go_on = is_between_turns and self._contents.first_moved is None
        if previous and self.memory.start and can_go_on and self.saved_bytes <= self.cache.budget:
            self.cache.make_room(self.saved_bytes)
            self.cache.put_rolled(previous, self.save())
        self.drop_inexact()
        if conversation is not None and (saved := self.cache.take_rolled(conversation)) and is_continued:
            self.load(saved)

    def drop_inexact(self) -> None:
        """Leaves only what a cold prefill would give."""
        if self.memory.start:
            self._restore_pinned()
        if (first_moved := self._contents.first_moved) is not None:
            if self.memory.can_truncate(first_moved):
                self.memory.truncate(first_moved)
            elif self.memory.pinned and self.memory.pinned.stop <= first_moved:
                self._restore_pinned()
            else:
                self.memory.reset()
            self._follow_memory()

    def _match_live(self, prompt: Prompt, conversation: str | None) -> LiveMatch:
        memory, contents = self.memory, self._contents
        is_private = contents.conversation not in (None, conversation)
        visible = np.array(self.tokens[: contents.shared_length if is_private else None], np.int64)
        restorable: dict[Source, range] = {"live": range(memory.earliest - memory.start, memory.length + 1)}
        if checkpoint := contents.prompt_checkpoint:
            first = max(checkpoint.earliest, memory.first_unshifted)
            restorable["checkpoint"] = range(first - memory.start, checkpoint.stop - memory.start + 1)
        if memory.pinned:
            restorable["pinned"] = range(memory.pinned.earliest, memory.pinned.stop + 1)
        common = common_length(visible, np.array(prompt.tokens, np.int64))
        return LiveMatch(common, len(visible), self._pinned_length, restorable, is_rolled=bool(memory.start))

    def _resume(self, resume: Resume, prompt: Prompt, live: LiveMatch, match: PrefixMatch) -> None:
        memory, (source, length) = self.memory, resume
        if source == "live":
            memory.truncate(memory.start + length)
        elif source == "checkpoint" and (checkpoint := self._contents.prompt_checkpoint):
            memory.restore(checkpoint.until(memory.start + length))
        elif source == "pinned" and (pinned := memory.pinned):
            self._restore_pinned()
            memory.restore(pinned.until(length))
        elif source == "cache":
            memory.reset(keep=min(live.common, length) if self.is_exact else 0)
            for block in match.blocks(memory.end, length) if memory.end < length else ():
                memory.append(block)
            memory.restore(self.cache.checkpoint_at(match, length))
            if length >= prompt.turn_starts[0]:
                memory.pin(self.cache.checkpoint_at(match, prompt.turn_starts[0]))
            self._contents = Contents(prompt.tokens[:length])
        else:
            self.reset()
        self._follow_memory()

    def _take_checkpoint(self, length: int, plan: PrefillPlan) -> None:
        take = functools.cache(lambda: self.memory.checkpoint(self.memory.start + length))
        if length == plan.prompt.turn_starts[0] != self._pinned_length:
            self.memory.pin(take())
        if length == plan.prompt_checkpoint:
            self._contents.prompt_checkpoint = take()
        if self.cache.budget and self.is_exact:
            self.cache.add(self._keys(length), self.memory.export, take, self._contents.conversation)

    def _cache_note(self, prompt: Prompt) -> str:
        if not self.cache.budget:
            return "the prefix cache is off"
        if (needed := self.cache.bytes_for(prompt.shared_length)) <= self.cache.budget:
            return ""
        note = f"the system text and tools need {needed / 1e6:.1f} MB, more than prefix_cache_mb"
        if prompt.shared_length > self._longest_refused:
            self._longest_refused = prompt.shared_length
            log.warning("%s (%.1f), so they are prefilled again after any other prompt", note, self.cache.budget / 1e6)
        return note

    @property
    def _pinned_length(self) -> int | None:
        return self.memory.pinned.stop if self.memory.pinned else None

    def _keys(self, length: int) -> Indices:
        return cache_keys(self.tokens[:length], self._contents.shared_length, self._contents.conversation)

    def _mark_moved(self, start: int) -> None:
        known = self._contents.first_moved
        self._contents.first_moved = start if known is None else min(known, start)

    def _restore_pinned(self) -> None:
        if self.memory.start:
            self._contents.prompt_checkpoint = None
        self.memory.restore_pinned()
        self._follow_memory()

    def _follow_memory(self) -> None:
        contents = self._contents
        del contents.tokens[self.memory.length :]
        if contents.prompt_checkpoint and contents.prompt_checkpoint.stop > self.memory.end:
            contents.prompt_checkpoint = None
        if (contents.first_moved or 0) >= len(contents.tokens) and not self.memory.start:
            contents.first_moved = None
