"""Copies of what a `Memory` holds."""

from dataclasses import dataclass

from npu.cache.storage import LayerArrays, Rows


@dataclass(frozen=True)
class KvBlock:
    """Some layers' entries. Each layer's are the last positions before `stop`."""

    stop: int
    layers: dict[int, Rows]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for rows in self.layers.values() for array in rows)

    def between(self, start: int, stop: int) -> "KvBlock":
        """A view of what it holds of those positions."""

        def cut(rows: Rows) -> Rows:
            first = self.stop - rows.keys.shape[1]
            return Rows(*(array[:, max(0, start - first) : max(0, stop - first)] for array in rows))

        return KvBlock(min(stop, self.stop), {layer: cut(rows) for layer, rows in self.layers.items()})

    def split_off(self, stop: int) -> "KvBlock":
        """Moves the positions before `stop` to a new block. Only one layer at a time is held twice."""
        head = {}
        for layer, rows in self.layers.items():
            cut = rows.keys.shape[1] - (self.stop - stop)
            head[layer] = Rows(*(array[:, :cut].copy() for array in rows))
            self.layers[layer] = Rows(*(array[:, cut:].copy() for array in rows))
        return KvBlock(stop, head)


@dataclass(frozen=True)
class Checkpoint:
    """All that a sequence needs besides its global KV, to go on from any position from `earliest` to `stop`."""

    earliest: int
    stop: int
    layers: LayerArrays

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for arrays in self.layers.values() for array in arrays)

    def until(self, stop: int) -> "Checkpoint":
        """A view of it, as if it had been taken at an earlier position."""
        if not self.earliest <= stop <= self.stop:
            raise ValueError(f"the checkpoint does not reach position {stop}")
        with_kv = [layer for layer, arrays in self.layers.items() if isinstance(arrays, Rows)]
        return Checkpoint(self.earliest, stop, {**self.layers, **self.entries(with_kv).between(0, stop).layers})

    def entries(self, layers: list[int]) -> KvBlock:
        """Of layers that hold keys and values."""
        return KvBlock(self.stop, {layer: Rows(*self.layers[layer]) for layer in layers})


@dataclass(frozen=True)
class Anchor:
    """An untouched copy of tokens that stay when later ones are dropped. Each shift rotates them from here."""

    first: int  # the position at which its first token was computed
    offset: int  # that token's place in the sequence
    kv: KvBlock
    checkpoint: Checkpoint
    rope_lag: int = 0  # the memory's, when it was computed

    @property
    def length(self) -> int:
        return self.kv.stop - self.first


@dataclass(frozen=True)
class MemoryState:
    """All of a `Memory`."""

    start: int
    pinned: Checkpoint | None
    anchors: tuple[Anchor, ...]
    kv: KvBlock  # after the anchors
    checkpoint: Checkpoint
    rope_lag: int = 0
