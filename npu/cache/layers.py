"""The three kinds of memory that layers have: global KV, window rings and recurrent state."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from npu.cache.blocks import Checkpoint, KvBlock
from npu.cache.slots import SlotTable
from npu.cache.storage import KvStorage, LayerArrays, RecordingStorage, Rows, StateStorage

SPARE_ROWS = 48  # beyond the window, so that a checkpoint also serves a prompt that differs this much earlier
LAST_POSITION = np.iinfo(np.int64).max

NamedArrays = Mapping[str, NDArray[Any]]


class LayerMemory(Protocol):
    """The memory of all the layers of one kind. The sequence lies from position `start` to `end`."""

    @property
    def checkpoint_bytes(self) -> int:
        """The most that `checkpoint` returns."""

    def clear(self) -> None: ...

    def earliest(self, start: int, end: int) -> int:
        """The first position to which it can be truncated."""

    def truncate(self, end: int) -> None: ...

    def checkpoint(self, start: int, stop: int) -> Checkpoint: ...

    def restore(self, checkpoint: Checkpoint, first: int) -> None:
        """Takes what the checkpoint holds of the positions from `first` on."""

    def drop_before(self, first: int, room: int) -> None:
        """Forgets the tokens before a position, and leaves room for that many in front of the rest."""

    def decode_checkpoint(self, arrays: NamedArrays, stop: int) -> Checkpoint:
        """The reverse of `named_arrays`. Raises ValueError or KeyError unless the arrays fit."""


def named_arrays(layers: Mapping[int, tuple[NDArray[Any], ...]]) -> dict[str, NDArray[Any]]:
    """Under the names that they have in files."""
    return {
        f"{layer}.{Rows._fields[index] if isinstance(arrays, Rows) else index}": array
        for layer, arrays in layers.items()
        for index, array in enumerate(arrays)
    }


class _Kv:
    """Keys and values in the slots of one table."""

    def __init__(self, table: SlotTable, storage: KvStorage) -> None:
        self.table = table
        self._storage = storage

    @cached_property
    def token_bytes(self) -> int:
        arrays = (array for rows in self.export(0, 0).layers.values() for array in rows)
        return sum(array.shape[0] * array.shape[2] * array.itemsize for array in arrays)

    def clear(self) -> None:
        self.table.clear()

    def truncate(self, end: int) -> None:
        self.table.free(end, LAST_POSITION)

    def export(self, start: int, stop: int) -> KvBlock:
        positions, slots = self.table.find(start, stop)
        unbroken = positions == np.arange(stop - len(positions), stop)  # a truncated ring may have a gap
        return KvBlock(stop, {layer: self._storage.read(layer, slots[unbroken]) for layer in self.table.layers})

    def insert(self, block: KvBlock, end: int, distance: int = 0, rope_lag: int = 0) -> None:
        """Writes the block `distance` positions later, as far as a sequence that ends at `end` holds it.

        Its keys are rotated by `rope_lag` positions less than that.
        """
        stop, layers, turn = block.stop + distance, self.table.layers, distance - rope_lag
        count = min(block.layers[layers[0]].keys.shape[1], stop - (end - self.table.limit))
        if count <= 0:
            return
        slots = self.table.place(np.arange(stop - count, stop))
        for layer in layers:
            rows = Rows(*(array[:, -count:] for array in block.layers[layer]))
            self._storage.write(layer, slots, self._storage.moved(layer, rows, turn) if turn else rows)

    def decode_block(self, arrays: NamedArrays, stop: int) -> tuple[KvBlock, int]:
        """With its number of tokens."""
        forms = self.export(0, 0).layers
        layers = {layer: Rows(*(arrays[f"{layer}.{part}"] for part in Rows._fields)) for layer in forms}
        shape = layers[self.table.layers[0]].keys.shape
        count = shape[1] if len(shape) == 3 else -1
        for layer, (form, _) in forms.items():
            if any((a.shape, a.dtype) != ((form.shape[0], count, form.shape[2]), form.dtype) for a in layers[layer]):
                raise ValueError(f"layer {layer} has other keys and values")
        return KvBlock(stop, layers), count


class GlobalKv(_Kv):
    """Holds every token, in order from slot 0, so that a kernel needs no mask. It needs no checkpoint."""

    checkpoint_bytes = 0

    def earliest(self, start: int, end: int) -> int:
        return start

    def checkpoint(self, start: int, stop: int) -> Checkpoint:
        return Checkpoint(start, stop, {})

    def restore(self, checkpoint: Checkpoint, first: int) -> None:
        self.truncate(checkpoint.stop)

    def drop_before(self, first: int, room: int) -> None:
        self.table.close_up(first, room)

    def decode_checkpoint(self, arrays: NamedArrays, stop: int) -> Checkpoint:
        return Checkpoint(0, stop, {})


class WindowKv(_Kv):
    """Holds the newest tokens in a ring of a window and a chunk."""

    @property
    def checkpoint_bytes(self) -> int:
        return min(self.table.limit, self._window + SPARE_ROWS) * self.token_bytes

    def earliest(self, start: int, end: int) -> int:
        positions, _ = self.table.find(start, end)
        held = np.count_nonzero(positions == np.arange(end - len(positions), end))
        return self._reach(start, end - int(held))

    def checkpoint(self, start: int, stop: int) -> Checkpoint:
        layers = self.export(max(start, stop - self._window - SPARE_ROWS), stop).layers
        held = layers[self.table.layers[0]].keys.shape[1]
        return Checkpoint(self._reach(start, stop - held), stop, {**layers})

    def restore(self, checkpoint: Checkpoint, first: int) -> None:
        self.clear()
        self.insert(checkpoint.entries(self.table.layers).between(first, checkpoint.stop), checkpoint.stop)

    def drop_before(self, first: int, room: int) -> None:
        self.table.free(0, first)

    def decode_checkpoint(self, arrays: NamedArrays, stop: int) -> Checkpoint:
        block, count = self.decode_block(arrays, stop)
        if count > stop or (earliest := self._reach(0, stop - count)) > stop:
            raise ValueError("the entries do not span a window")
        return Checkpoint(earliest, stop, {**block.layers})

    @property
    def _window(self) -> int:
        return self.table.window or 0

    def _reach(self, start: int, first_held: int) -> int:
        return start if first_held <= start else first_held + self._window - 1


class RecurrentState:
    """Holds one state for the whole past. It cannot be truncated, and dropped tokens stay in it."""

    def __init__(self, storage: StateStorage) -> None:
        self._storage = storage

    @property
    def checkpoint_bytes(self) -> int:
        return self._storage.nbytes

    def clear(self) -> None:
        self._storage.clear()

    def earliest(self, start: int, end: int) -> int:
        return end

    def truncate(self, end: int) -> None:
        pass  # only ever to where it stands

    def checkpoint(self, start: int, stop: int) -> Checkpoint:
        return Checkpoint(stop, stop, self._storage.read())

    def restore(self, checkpoint: Checkpoint, first: int) -> None:
        self._storage.write({layer: each for layer, each in checkpoint.layers.items() if not isinstance(each, Rows)})

    def drop_before(self, first: int, room: int) -> None:
        pass

    def decode_checkpoint(self, arrays: NamedArrays, stop: int) -> Checkpoint:
        layers: LayerArrays = {}
        for layer, forms in self._storage.read().items():
            layers[layer] = tuple(arrays[f"{layer}.{index}"] for index in range(len(forms)))
            if [(a.shape, a.dtype) for a in layers[layer]] != [(form.shape, form.dtype) for form in forms]:
                raise ValueError(f"layer {layer} has another state")
        return Checkpoint(stop, stop, layers)


class RecordedState(RecurrentState):
    """Its last tokens may be tentative. They are then only recorded, and so can be truncated without a copy."""

    def __init__(self, storage: RecordingStorage) -> None:
        super().__init__(storage)
        self._records = storage
        self._first = 0  # the position of the first record

    def record(self, end: int, count: int, tentative: int) -> tuple[int, int]:
        """For a step that adds `count` tokens. Returns the numbers of records before it and after."""
        before, most = self._records.recorded, self._records.max_records
        after = before + count if count < tentative and before + count <= most else min(tentative, count, most)
        self._records.recorded, self._first = after, end - after
        return before, after

    def earliest(self, start: int, end: int) -> int:
        return end - self._records.recorded

    def truncate(self, end: int) -> None:
        self._records.recorded = self._records_before(end)

    def checkpoint(self, start: int, stop: int) -> Checkpoint:
        return Checkpoint(stop, stop, self._records.read(self._records_before(stop)))

    def _records_before(self, position: int) -> int:
        return min(self._records.recorded, max(0, position - self._first))
