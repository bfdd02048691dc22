"""What an executor remembers of one sequence. Its users see positions and opaque checkpoints."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from npu.arrays import Indices
from npu.cache.blocks import Anchor, Checkpoint, KvBlock, MemoryState
from npu.cache.layers import SPARE_ROWS, GlobalKv, LayerMemory, NamedArrays, RecordedState, RecurrentState, WindowKv
from npu.cache.slots import Placement, SlotTable
from npu.cache.storage import KvStorage, RecordingStorage, StateStorage
from npu.spec import ModelSpec


class MemoryStep(NamedTuple):
    positions: Indices
    placements: dict[int | None, Placement]  # by window
    rope_positions: Indices  # [tokens], or [3, tokens] for M-RoPE


def slot_limit(window: int | None, context: int, chunk: int) -> int:
    """A ring has a chunk to spare, so that a chunk never overwrites what its own first token must see."""
    return context if window is None else min(context, window + chunk)


class Memory:
    """Holds the positions from `start` to `end`. They only rise: a shift moves `start`, never a kept token."""

    def __init__(
        self, spec: ModelSpec, storage: KvStorage, context: int, chunk: int, states: StateStorage | None = None
    ) -> None:
        self.context = context
        self.chunk = min(chunk, context)
        self.start = 0
        self.end = 0
        self.pinned: Checkpoint | None = None  # the end of the prefix that survives every shift
        self.rollback = self.chunk if states is None else 0  # a step's last tokens that can always be truncated
        self.slack = SPARE_ROWS if states is None else 0  # how much earlier a checkpoint can still be restored
        self._storage = storage
        self._states = states
        self._anchors: tuple[Anchor, ...] = ()  # none before the first shift
        self._rope_lag = 0  # how many more tokens than RoPE positions have been dropped, as an M-RoPE picture has
        self._rope_offset = 0  # the last step's
        self._tables = [
            SlotTable(
                window,
                slot_limit(window, context, chunk),
                [layer for layer, attention in spec.kv_owners.items() if attention.window == window],
                storage,
            )
            for window in spec.windows
        ]
        self._global = [GlobalKv(table, storage) for table in self._tables if table.window is None]
        self._windows = [WindowKv(table, storage) for table in self._tables if table.window is not None]
        self._recorded = RecordedState(states) if isinstance(states, RecordingStorage) else None
        recurrent = [] if states is None else [self._recorded or RecurrentState(states)]
        # So many tokens can be truncated if they were run as tentative, in one step or in several.
        self.max_tentative = (
            min(self.chunk, states.max_records) if isinstance(states, RecordingStorage) else self.rollback
        )
        self._parts: list[LayerMemory] = [*self._global, *self._windows, *recurrent]
        self.needs_checkpoints = bool(self._windows or recurrent)

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def nbytes(self) -> int:
        return self._storage.nbytes + (0 if self._states is None else self._states.nbytes)

    @property
    def token_bytes(self) -> int:
        """Of one token in an exported block."""
        return sum(part.token_bytes for part in self._global)

    @property
    def checkpoint_bytes(self) -> int:
        """The most that one takes."""
        return sum(part.checkpoint_bytes for part in self._parts)

    @property
    def first_unshifted(self) -> int:
        """The first position that holds a token as it was computed. Nothing before it can be restored in place."""
        return self.start + sum(anchor.length for anchor in self._anchors)

    @property
    def earliest(self) -> int:
        """The first position to which it can be truncated."""
        return max(self.first_unshifted, *(part.earliest(self.start, self.end) for part in self._parts))

    def reset(self, keep: int = 0) -> None:
        """Forgets all. An unshifted memory can `keep` its first tokens, as if they had just been appended."""
        self.start, self.end = 0, keep
        self.pinned, self._anchors = None, ()
        self._rope_lag = self._rope_offset = 0
        for part in self._parts:
            if keep and isinstance(part, GlobalKv):
                part.truncate(keep)
            else:
                part.clear()

    def extend(
        self, count: int, rope_offsets: Indices | int | None = None, bidirectional: Sequence[range] = ()
    ) -> MemoryStep:
        """Makes room for the next tokens. The executor must then write them.

        The other arguments are a `Batch`'s. Without offsets, the tokens go on from the last step's last.
        """
        if not 0 < count <= self.chunk or self.length + count > self.context:
            raise ValueError(f"cannot add {count} tokens to {self.length}: chunk {self.chunk}, context {self.context}")
        positions = np.arange(self.end, self.end + count)
        self.end += count
        offsets = self._rope_offset if rope_offsets is None else rope_offsets
        self._rope_offset = offsets if isinstance(offsets, int) else int(offsets[0, -1])
        horizons = positions.copy() if bidirectional else positions
        for span in bidirectional:
            horizons[span.start : span.stop] = positions[span[-1]]
        placements = {
            table.window: Placement(table, positions, horizons if table.window else positions) for table in self._tables
        }
        return MemoryStep(positions, placements, positions + (offsets - self._rope_lag))

    def record(self, count: int, tentative: int) -> tuple[int, int]:
        """After `extend`, for recurrent layers that keep records: how many there are before the step, and after."""
        return self._recorded.record(self.end, count, tentative) if self._recorded else (0, 0)

    @contextmanager
    def looking_ahead(self) -> Iterator[None]:
        """Takes back the positions that are added within. Nothing within may touch recurrent state."""
        end = self.end
        try:
            yield
        finally:
            for part in self._parts:
                part.truncate(end)
            self.end = end

    def can_truncate(self, end: int) -> bool:
        return end == self.end or self.earliest <= end < self.end

    def truncate(self, end: int) -> None:
        if not self.can_truncate(end):
            raise ValueError(f"cannot truncate from position {self.end} to {end}")
        for part in self._parts:
            part.truncate(end)
        self._end_at(end)

    def checkpoint(self, stop: int | None = None) -> Checkpoint:
        """At the end, or at a position to which it could be truncated."""
        stop = self.end if stop is None else stop
        if not self.can_truncate(stop):
            raise ValueError(f"position {stop} can no longer be checkpointed")
        return _joined([part.checkpoint(self.start, stop) for part in self._parts])

    def restore(self, checkpoint: Checkpoint) -> None:
        """Goes back to the checkpoint, however far. What was shifted away since stays away."""
        if not self.first_unshifted <= checkpoint.stop <= self.end:
            raise ValueError(f"the memory no longer reaches position {checkpoint.stop}")
        for part in self._parts:
            part.restore(checkpoint, self.first_unshifted)
        self._end_at(checkpoint.stop)
        self._place_anchors(in_global=False)

    def export(self, start: int, stop: int) -> KvBlock:
        """The part of those positions that no checkpoint holds."""
        if not self.start <= start <= stop <= self.end:
            raise ValueError(f"positions {start} to {stop} are not in the memory")
        return self._global[0].export(start, stop) if self._global else KvBlock(stop, {})

    def append(self, block: KvBlock) -> None:
        """Appends an exported block that begins at `end`. A checkpoint must be restored before the next step."""
        if any(block.stop - rows.keys.shape[1] != self.end for rows in block.layers.values()):
            raise ValueError(f"the block does not begin at position {self.end}")
        if block.stop - self.start > self.context:
            raise ValueError(f"the block does not fit the context of {self.context}")
        self.end = block.stop
        for part in self._global:
            part.insert(block, self.end)

    def append_moved(self, blocks: Iterable[KvBlock], checkpoint: Checkpoint, start: int, stop: int) -> None:
        """Appends entries that were computed at other positions. Recurrent state cannot be moved so."""
        if self._states is not None:
            raise ValueError("recurrent state cannot be moved")
        distance = self.end - start
        self.end = stop + distance
        for block in blocks:
            for part in self._global:
                part.insert(block, self.end, distance)
        for window in self._windows:
            window.insert(checkpoint.entries(window.table.layers).between(start, stop), self.end, distance)

    def pin(self, checkpoint: Checkpoint | None = None) -> None:
        """Makes all before the checkpoint, by default all that is held, the prefix that survives every shift."""
        if self.start:
            raise ValueError("a shifted memory cannot be pinned")
        self.pinned = checkpoint or self.checkpoint()

    def restore_pinned(self) -> None:
        """Leaves the pinned prefix alone in the memory, exactly as it was first computed."""
        pinned, anchors = self._require_pinned(), self._anchors
        if anchors:
            self.reset()
            self.append(anchors[0].kv)
            self.pinned = pinned
        self.restore(pinned)

    def shift(self, count: int, keep: int = 0, checkpoint: Checkpoint | None = None, rope_lag: int = 0) -> None:
        """Drops the `count` tokens after the pinned prefix, and moves the prefix up to the oldest kept token.

        To let the first `keep` tokens stay too, from now on, give a checkpoint at their end. The dropped tokens took
        `rope_lag` fewer RoPE positions than their number.
        """
        pinned = self._require_pinned()
        anchored = max(pinned.stop, self.first_unshifted - self.start)
        if not 0 < count <= self.length - max(anchored, keep):
            raise ValueError(f"cannot drop {count} of {self.length} tokens and keep {max(anchored, keep)}")
        self._anchors = self._anchors or (Anchor(0, 0, self.export(0, pinned.stop), pinned),)
        if keep > anchored:
            first = self.first_unshifted
            kept = self.export(first, self.start + keep)
            self._anchors += (Anchor(first, anchored, kept, checkpoint or pinned, self._rope_lag),)
        self.start += count
        self._rope_lag += rope_lag
        for part in self._parts:
            part.drop_before(self.first_unshifted, self.first_unshifted - self.start)
        self._place_anchors(in_global=True)

    def save(self) -> MemoryState:
        kv = self.export(self.first_unshifted, self.end)
        return MemoryState(self.start, self.pinned, self._anchors, kv, self.checkpoint(), self._rope_lag)

    @property
    def saved_bytes(self) -> int:
        """The most that the state from `save` keeps alive."""
        return self.length * self.token_bytes + (1 + max(1, len(self._anchors))) * self.checkpoint_bytes

    def load(self, state: MemoryState) -> None:
        self.reset()
        self.start, self.pinned, self._anchors = state.start, state.pinned, state.anchors
        self.end, self._rope_lag = self.first_unshifted, state.rope_lag
        self._place_anchors(in_global=True, in_windows=False)
        self.append(state.kv)
        self.restore(state.checkpoint)

    def decode_block(self, arrays: NamedArrays, stop: int) -> KvBlock:
        """An export of all before `stop`, from its `named_arrays`. Raises ValueError or KeyError unless they fit."""
        block, count = self._global[0].decode_block(arrays, stop) if self._global else (KvBlock(stop, {}), stop)
        if count != stop:
            raise ValueError(f"there are {count} entries for {stop} tokens")
        return block

    def decode_checkpoint(self, arrays: NamedArrays, stop: int) -> Checkpoint:
        """From its `named_arrays`. Raises ValueError or KeyError unless they fit."""
        return _joined([part.decode_checkpoint(arrays, stop) for part in self._parts])

    def _require_pinned(self) -> Checkpoint:
        if self.pinned is None:
            raise ValueError("no prefix is pinned")
        return self.pinned

    def _end_at(self, end: int) -> None:
        self.end = end
        if self.pinned and end < self.pinned.stop:
            self.pinned = None

    def _place_anchors(self, in_global: bool, in_windows: bool = True) -> None:
        for anchor in self._anchors:
            distance, lag = self.start + anchor.offset - anchor.first, self._rope_lag - anchor.rope_lag
            for part in self._global if in_global else ():
                part.insert(anchor.kv, self.end, distance, lag)
            for window in self._windows if in_windows else ():
                entries = anchor.checkpoint.entries(window.table.layers).between(anchor.first, anchor.kv.stop)
                window.insert(entries, self.end, distance, lag)


def _joined(parts: list[Checkpoint]) -> Checkpoint:
    layers = {layer: arrays for part in parts for layer, arrays in part.layers.items()}
    return Checkpoint(max(part.earliest for part in parts), parts[0].stop, layers)
