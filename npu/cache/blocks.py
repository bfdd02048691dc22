"""Copies of cache entries."""

from dataclasses import dataclass

from npu.cache.storage import Rows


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

    def copy(self) -> "KvBlock":
        return KvBlock(self.stop, {layer: Rows(*(a.copy() for a in rows)) for layer, rows in self.layers.items()})


@dataclass(frozen=True)
class CacheState:
    """All of a rolled cache."""

    start: int
    pinned: tuple[KvBlock, KvBlock]
    global_layers: KvBlock
    rings: KvBlock

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in (*self.pinned, self.global_layers, self.rings))
