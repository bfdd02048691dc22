"""The cache's storage, over any backing of the IR's variables."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from npu.arrays import Indices
from npu.cache.storage import Rows
from npu.openvino import ports
from npu.rope import move_keys
from npu.spec import ModelSpec

KV_TYPES = {"f16": "float16", "f32": "float32"}


class Backing(Protocol):
    """One layer's keys, or its values. Entries are [kv_heads, tokens, head_size]."""

    def resize(self, shape: tuple[int, int, int], keep: int) -> None: ...

    def read(self, slots: Indices) -> NDArray[Any]: ...

    def write(self, slots: Indices, entries: NDArray[Any]) -> None: ...


class VariableStorage:
    def __init__(self, spec: ModelSpec, dtype: str, backings: Mapping[str, Backing]) -> None:
        self._owners = spec.kv_owners
        self._ropes = spec.ropes
        self._dtype = np.dtype(dtype)
        self._backings = {layer: [backings[name] for name in ports.states(layer)] for layer in self._owners}
        self._elements = dict.fromkeys(self._owners, 0)

    @property
    def nbytes(self) -> int:
        return 2 * sum(self._elements.values()) * self._dtype.itemsize

    def resize(self, layer: int, capacity: int, keep: int) -> None:
        owner = self._owners[layer]
        for backing in self._backings[layer]:
            backing.resize((owner.kv_heads, capacity, owner.head_size), keep)
        self._elements[layer] = owner.kv_heads * capacity * owner.head_size

    def read(self, layer: int, slots: Indices) -> Rows:
        if len(slots) == 0:  # the layer may have no array yet
            nothing = np.zeros((self._owners[layer].kv_heads, 0, self._owners[layer].head_size), self._dtype)
            return Rows(nothing, nothing)
        return Rows(*(backing.read(slots) for backing in self._backings[layer]))

    def write(self, layer: int, slots: Indices, rows: Rows) -> None:
        for backing, entries in zip(self._backings[layer], rows, strict=True):
            backing.write(slots, entries)

    def moved(self, layer: int, rows: Rows, distance: int) -> Rows:
        return Rows(move_keys(rows.keys, self._ropes[self._owners[layer].rope], distance), rows.values)
