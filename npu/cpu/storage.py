"""Keys and values in arrays that the kernels read and write in place."""

import ctypes
import math
import mmap

import numpy as np

from npu.arrays import Bytes, Indices
from npu.cache.memory import MemoryStep, slot_limit
from npu.cache.storage import Rows
from npu.cpu import abi
from npu.cpu.formats import FORMATS
from npu.cpu.library import Kernels
from npu.executor import KvType
from npu.rope import move_keys
from npu.spec import Attention, ModelSpec


class HostStorage:
    """Each layer has all its slots from the start, in pages that cost nothing until they are written."""

    def __init__(self, spec: ModelSpec, kernels: Kernels, kv: KvType, context: int, chunk: int) -> None:
        self._spec = spec
        self._kernels = kernels
        self._format = FORMATS[kv.upper()]
        self._arrays: dict[int, Rows] = {}
        for layer, owner in spec.kv_owners.items():
            shape = owner.kv_heads, slot_limit(owner.window, context, chunk), self._format.entry_bytes(owner.head_size)
            self._arrays[layer] = Rows(untouched(shape), untouched(shape))
        self._bytes_in_use = dict.fromkeys(self._arrays, 0)
        self._windows = {window: abi.Window() for window in spec.windows}
        self._shown: list[tuple[Indices, ...]] = []

    @property
    def nbytes(self) -> int:
        return sum(self._bytes_in_use.values())

    def resize(self, layer: int, capacity: int, keep: int) -> None:
        self._bytes_in_use[layer] = 2 * self._arrays[layer].keys[:, :capacity].nbytes

    def read(self, layer: int, slots: Indices) -> Rows:
        return Rows(*(array[:, slots] for array in self._arrays[layer]))

    def write(self, layer: int, slots: Indices, rows: Rows) -> None:
        for array, entries in zip(self._arrays[layer], rows, strict=True):
            array[:, slots] = entries

    def moved(self, layer: int, rows: Rows, distance: int) -> Rows:
        owner = self._spec.all_layers[layer].attention
        keys = self._kernels.decode(self._format, rows.keys, owner.head_size)
        turned = move_keys(keys, self._spec.ropes[owner.rope], distance)
        return Rows(self._kernels.encode(self._format, turned), rows.values)

    def describe(self, attention: Attention) -> abi.AttentionOp:
        keys, values = self._arrays[attention.kv_layer]
        return abi.AttentionOp(
            keys=keys.ctypes.data,
            values=values.ctypes.data,
            window=ctypes.addressof(self._windows[attention.window]),
            format=self._format.number,
            capacity=keys.shape[1],
            heads=attention.heads,
            kv_heads=attention.kv_heads,
            head_size=attention.head_size,
            scale=attention.scale,
            softcap=attention.softcap or 0,
        )

    def show(self, step: MemoryStep, sees_first: bool = True, sees_itself: bool = True) -> None:
        """Tells the kernels what the step's tokens write and see."""
        self._shown = []
        for window, placement in step.placements.items():
            order, first, stop = placement.spans()
            if not (sees_first and sees_itself):
                stop = stop if sees_itself else np.maximum(stop - 1, 1)
                first = np.minimum(np.maximum(first, 0 if sees_first else 1), stop - 1)  # a view is never empty
            self._shown.append((placement.slots, order, first, stop))
            view = self._windows[window]
            view.slots, view.order, view.first, view.stop = (array.ctypes.data for array in self._shown[-1])


def untouched(shape: tuple[int, ...]) -> Bytes:
    """Zeros, free until written. NumPy would ask for huge pages, and each head's first token would cost one."""
    try:
        pages = mmap.mmap(-1, math.prod(shape), flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError from error
    return np.frombuffer(pages, np.uint8).reshape(shape)
