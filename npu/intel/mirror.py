"""The kernels' keys and values, with a copy in the form that the graphs read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu.arrays import Flags, Indices
from npu.cache.memory import MemoryStep
from npu.cache.storage import Rows
from npu.cpu.library import Kernels
from npu.cpu.storage import HostStorage
from npu.executor import KvType
from npu.intel.shapes import Arrays, Slots, graph_sizes, new_entries
from npu.openvino import ports
from npu.spec import ModelSpec


class MirroredStorage(HostStorage):
    """The kernels' entries are the true ones. The copy takes no memory until a graph asks, and then only catches up."""

    def __init__(self, spec: ModelSpec, kernels: Kernels, kv: KvType, context: int, chunk: int) -> None:
        super().__init__(spec, kernels, kv, context, chunk)
        self.sizes = graph_sizes(spec, context, chunk)
        self._dtype = np.float32 if kv == "f32" else np.float16
        self._owners = spec.kv_owners
        self._capacities = dict.fromkeys(spec.windows, 0)
        self._is_stale: dict[int | None, Flags] = {each: np.ones(self.sizes[-1][each], bool) for each in spec.windows}
        self._copies: dict[str, NDArray[Any]] = {}

    @property
    def slots(self) -> Slots:
        """The smallest of the graphs' sizes that holds all."""
        return next(size for size in self.sizes if size.get(None, 0) >= self._capacities.get(None, 0))

    def resize(self, layer: int, capacity: int, keep: int) -> None:
        super().resize(layer, capacity, keep)
        window = self._owners[layer].window
        self._capacities[window] = capacity
        self._is_stale[window][keep:] = True

    def write(self, layer: int, slots: Indices, rows: Rows) -> None:
        super().write(layer, slots, rows)
        self._is_stale[self._owners[layer].window][slots] = True

    def show(self, step: MemoryStep, sees_first: bool = True, sees_itself: bool = True) -> None:
        super().show(step, sees_first, sees_itself)
        for window, placement in step.placements.items():
            self._is_stale[window][placement.slots] = True

    def graph_inputs(self) -> Arrays:
        slots = self.slots
        stale = {window: np.flatnonzero(flags[: self._capacities[window]]) for window, flags in self._is_stale.items()}
        for layer, owner in self._owners.items():
            names, shape = ports.states(layer), (1, owner.kv_heads, slots[owner.window], owner.head_size)
            changed = stale[owner.window]
            if names[0] not in self._copies or self._copies[names[0]].shape != shape:
                self._copies |= {name: np.zeros(shape, self._dtype) for name in names}
                changed = np.arange(self._capacities[owner.window])
            for name, entries in zip(names, self.read(layer, changed), strict=True):
                values = self._kernels.decode(self._format, entries, owner.head_size)
                self._copies[name][0][:, changed] = np.nan_to_num(values, copy=False, posinf=0, neginf=0)
        for window, changed in stale.items():
            self._is_stale[window][changed] = False
        return dict(self._copies)

    def take_new_entries(self, step: MemoryStep, outputs: Arrays) -> None:
        for layer, owner in self._owners.items():
            slots = step.placements[owner.window].slots
            new = (outputs[new_entries(name)][0, :, : len(slots)] for name in ports.states(layer))
            self.write(layer, slots, Rows(*(self._kernels.encode(self._format, entries) for entries in new)))

    def drop_copy(self) -> None:
        self._copies.clear()
