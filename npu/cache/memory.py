"""The KV cache of one sequence: it extends, rewinds, is saved and restored, and rolls."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from npu.arrays import Indices
from npu.cache.blocks import CacheState, KvBlock
from npu.cache.slots import Placement, SlotTable
from npu.cache.storage import KvStorage, Rows
from npu.spec import ModelSpec


class Step(NamedTuple):
    positions: Indices
    placements: dict[int | None, Placement]  # by window


def slot_limit(window: int | None, context: int, chunk: int) -> int:
    """A ring has a chunk to spare, so that a chunk never overwrites what its own first token must see."""
    return context if window is None else min(context, window + chunk)


class Memory:
    """Holds the positions from `start` to `end`. They only rise: a roll moves `start`, never a kept token.

    Global layers hold their tokens in order from slot 0, so that a kernel can read them without a mask.
    """

    def __init__(self, spec: ModelSpec, storage: KvStorage, context: int, chunk: int) -> None:
        self.context = context
        self.chunk = min(chunk, context)
        self.start = 0
        self.end = 0
        self._storage = storage
        self._pinned: tuple[KvBlock, KvBlock] | None = None  # global layers and rings, as first computed
        self._tables = [
            SlotTable(
                window,
                slot_limit(window, context, chunk),
                [layer for layer, attention in spec.kv_owners.items() if attention.window == window],
                storage,
            )
            for window in spec.windows
        ]
        self._global = [table for table in self._tables if table.window is None]
        self._rings = [table for table in self._tables if table.window is not None]

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def pinned_length(self) -> int | None:
        return self._pinned[0].stop if self._pinned else None

    @property
    def has_rings(self) -> bool:
        return bool(self._rings)

    @property
    def nbytes(self) -> int:
        return self._storage.nbytes

    def reset(self) -> None:
        self._pinned = None
        self._clear()

    def extend(self, count: int) -> Step:
        """Makes room for the next tokens. The executor must then write them."""
        if not 0 < count <= self.chunk or self.length + count > self.context:
            raise ValueError(f"cannot add {count} tokens to {self.length}: chunk {self.chunk}, context {self.context}")
        positions = np.arange(self.end, self.end + count)
        self.end += count
        return Step(positions, {table.window: Placement(table, positions) for table in self._tables})

    def can_truncate(self, end: int) -> bool:
        """Whether the rings still hold all that a token at `end` would see."""
        if not self._first_kept <= end <= self.end:
            return False
        reaches = ((table, max(self.start, end + 1 - (table.window or 0))) for table in self._rings)
        return all(len(table.find(first, end)[0]) == end - first for table, first in reaches)

    def truncate(self, end: int) -> None:
        if not self.can_truncate(end):
            raise ValueError(f"cannot rewind from position {self.end} to {end}")
        self._cut(end)

    def export_global(self, start: int, stop: int) -> KvBlock:
        if not self.start <= start <= stop <= self.end:
            raise ValueError(f"positions {start} to {stop} are not in the cache")
        return self._export(self._global, start, stop)

    def import_global(self, block: KvBlock) -> None:
        """Appends a block that begins at `end`. The rings must be restored before the next token."""
        if any(block.stop - rows.keys.shape[1] != self.end for rows in block.layers.values()):
            raise ValueError(f"the block does not begin at position {self.end}")
        if block.stop - self.start > self.context:
            raise ValueError(f"the block does not fit the context of {self.context}")
        self._import(self._global, block)
        self.end = block.stop

    def snapshot_rings(self, stop: int | None = None, spare: int | None = None) -> KvBlock:
        """As they were at `stop`, a recent position. With `spare`, only that many rows beyond the window."""
        stop = self.end if stop is None else stop
        layers: dict[int, Rows] = {}
        for table in self._rings:
            first = self.start if spare is None else max(self.start, stop - (table.window or 0) - spare)
            layers |= self._export([table], first, stop).layers
        return KvBlock(stop, layers)

    def earliest_position(self, snapshot: KvBlock) -> int:
        """How far back the rings of an unrolled cache can be restored from the snapshot."""
        firsts = ((table, snapshot.stop - snapshot.layers[table.layers[0]].keys.shape[1]) for table in self._rings)
        return max((first + (table.window or 0) - 1 for table, first in firsts if first), default=0)

    def can_restore(self, snapshot: KvBlock) -> bool:
        """Whether the layers of each ring agree, and reach back a window."""
        sizes = ({snapshot.layers[layer].keys.shape[1] for layer in table.layers} for table in self._rings)
        return all(len(each) == 1 for each in sizes) and self.earliest_position(snapshot) <= snapshot.stop

    def append_moved(self, global_layers: Iterable[KvBlock], rings: KvBlock, distance: int) -> None:
        """Appends entries that were computed `distance` positions earlier. `rings` has the last of them."""
        for block in global_layers:
            self._import(self._global, block, distance=distance)
        self._import(self._rings, rings, first=self.end, distance=distance)
        self.end = rings.stop + distance

    def export_state(self) -> CacheState:
        pinned = self._require_pinned()
        return CacheState(self.start, pinned, self.export_global(self.start, self.end), self.snapshot_rings())

    def import_state(self, state: CacheState) -> None:
        self._clear()
        self._pinned = state.pinned
        self.start = self.end = state.start
        self.import_global(state.global_layers)
        self._import(self._rings, state.rings)

    def restore_rings(self, snapshot: KvBlock) -> None:
        """Goes back to where the snapshot was taken, however far. What was rolled away since stays away."""
        if not self._first_kept <= snapshot.stop <= self.end:
            raise ValueError(f"the cache no longer reaches position {snapshot.stop}")
        self._cut(snapshot.stop)
        for table in self._rings:
            table.clear()
        self._import(self._rings, snapshot, first=self._first_kept)
        if self._pinned and self.start:
            self._import(self._rings, self._pinned[1], distance=self.start)

    def pin(self) -> None:
        """Makes all that is in the cache the prefix that survives rolling."""
        if self.start:
            raise ValueError("a rolled cache cannot be pinned")
        self._pinned = self.export_global(0, self.end), self.snapshot_rings()

    def restore_pinned(self) -> None:
        """Leaves the pinned prefix alone in the cache, exactly as it was first computed."""
        global_layers, rings = self._require_pinned()
        self._clear()
        self.import_global(global_layers)
        self.restore_rings(rings)

    def roll(self, count: int) -> None:
        """Drops the `count` tokens after the pinned prefix, and moves the prefix up to the oldest kept token."""
        global_layers, rings = self._require_pinned()
        if not 0 < count <= self.length - global_layers.stop:
            raise ValueError(f"cannot drop {count} of {self.length} tokens with {global_layers.stop} pinned")
        self.start += count
        for table in self._global:
            table.close_up(self._first_kept, global_layers.stop)
        for table in self._rings:
            table.free(0, self._first_kept)
        self._import(self._global, global_layers, distance=self.start)
        self._import(self._rings, rings, distance=self.start)

    @property
    def _first_kept(self) -> int:
        """The first position that holds a token as it was computed."""
        return self.start + self._require_pinned()[0].stop if self.start else 0

    def _require_pinned(self) -> tuple[KvBlock, KvBlock]:
        if self._pinned is None:
            raise ValueError("no prefix is pinned")
        return self._pinned

    def _clear(self) -> None:
        self.start = self.end = 0
        for table in self._tables:
            table.clear()

    def _cut(self, end: int) -> None:
        for table in self._tables:
            table.free(end, self.end)
        self.end = end
        if end < (self.pinned_length or 0):
            self._pinned = None

    def _export(self, tables: list[SlotTable], start: int, stop: int) -> KvBlock:
        layers: dict[int, Rows] = {}
        for table in tables:
            positions, slots = table.find(start, stop)
            unbroken = positions == np.arange(stop - len(positions), stop)  # a rewound ring may have a gap
            layers |= {layer: self._storage.read(layer, slots[unbroken]) for layer in table.layers}
        return KvBlock(stop, layers)

    def _import(self, tables: list[SlotTable], block: KvBlock, first: int = 0, distance: int = 0) -> None:
        stop = block.stop + distance
        for table in tables:
            oldest = max(first, self.end - table.limit)
            count = min(block.layers[table.layers[0]].keys.shape[1], stop - oldest)
            if count <= 0:
                continue
            slots = table.place(np.arange(stop - count, stop))
            for layer in table.layers:
                rows = Rows(*(array[:, -count:] for array in block.layers[layer]))
                self._storage.write(layer, slots, self._storage.moved(layer, rows, distance) if distance else rows)
