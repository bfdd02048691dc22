"""Maps positions to slots for all the layers of one window."""

import numpy as np

from npu.arrays import Flags, Indices
from npu.cache.storage import KvStorage

FREE = -1
GROWTH = 64  # attention costs by the slot, so storage grows in small steps


class SlotTable:
    """Holds the newest `limit` positions. A slot's position, never its index, says who may see it."""

    def __init__(self, window: int | None, limit: int, layers: list[int], storage: KvStorage) -> None:
        self.window = window
        self.limit = limit
        self.layers = layers
        self._storage = storage
        self._positions: Indices = np.empty(0, np.int64)

    def place(self, positions: Indices) -> Indices:
        """Gives each position a slot, displacing the oldest positions if there is no other room."""
        if len(positions) == 0:
            return positions
        self.free(0, int(positions[-1]) + 1 - self.limit)
        held = np.flatnonzero(self._positions != FREE)
        needed = max(len(held) + len(positions), int(held[-1]) + 1 if len(held) else 0)
        self._fit(needed)
        slots = np.flatnonzero(self._positions == FREE)[: len(positions)]
        self._positions[slots] = positions
        return slots

    def free(self, start: int, stop: int) -> None:
        self._positions[self._between(start, stop)] = FREE

    def close_up(self, first: int, gap: int) -> None:
        """Frees all before position `first`, and copies the rest, in order, to the slots from `gap` on."""
        positions, slots = self.find(first, np.iinfo(np.int64).max)
        targets = np.arange(gap, gap + len(slots))
        for layer in self.layers:
            self._storage.write(layer, targets, self._storage.read(layer, slots))
        self._positions[:] = FREE
        self._positions[targets] = positions

    def clear(self) -> None:
        self._positions = np.empty(0, np.int64)

    def find(self, start: int, stop: int) -> tuple[Indices, Indices]:
        """The positions held in a range, rising, and their slots."""
        slots = np.flatnonzero(self._between(start, stop))
        slots = slots[np.argsort(self._positions[slots], kind="stable")]  # quick on runs that are in order
        return self._positions[slots], slots

    def visible(self, positions: Indices, horizons: Indices) -> Flags:
        """[positions, slots]: which slots each position attends to. Its horizon is the last position that it sees."""
        seen: Flags = (self._positions <= horizons[:, None]) & (self._positions != FREE)
        return seen if self.window is None else seen & (positions[:, None] - self._positions < self.window)

    def _between(self, start: int, stop: int) -> Flags:
        return (self._positions >= max(start, 0)) & (self._positions < stop)

    def _fit(self, needed: int) -> None:
        current = len(self._positions)
        capacity = min(self.limit, -(-needed // GROWTH) * GROWTH)
        if capacity <= current <= capacity + GROWTH:
            return
        keep = min(current, capacity)
        for layer in self.layers:
            self._storage.resize(layer, capacity, keep)
        self._positions = np.concatenate([self._positions[:keep], np.full(capacity - keep, FREE)])


class Placement:
    """Where a step's tokens are written, and what they see, in either form. It holds until the table next changes."""

    def __init__(self, table: SlotTable, positions: Indices, horizons: Indices) -> None:
        self.slots = table.place(positions)
        self._table = table
        self._positions, self._horizons = positions, horizons

    def visible(self) -> Flags:
        return self._table.visible(self._positions, self._horizons)

    def spans(self) -> tuple[Indices, Indices, Indices]:
        """The held slots by rising position, and where in that order each token's view starts and stops."""
        held, order = self._table.find(0, int(self._positions[-1]) + 1)
        stop = held.searchsorted(self._horizons, "right")
        window = self._table.window
        first = np.zeros_like(stop) if window is None else held.searchsorted(self._positions - window, "right")
        return order, first, stop
