"""The memory of a bundle that has only graphs: keys and values, and recurrent state."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu.arrays import Indices
from npu.cache.storage import LayerArrays
from npu.spec import ModelSpec


class FixedBacking:
    """An array that always has one of the graphs' sizes."""

    def __init__(self, sizes: list[int], dtype: str) -> None:
        self.array = np.zeros((0, 0, 0), dtype)
        self._sizes = sizes

    def resize(self, shape: tuple[int, int, int], keep: int) -> None:
        size = next(size for size in self._sizes if size >= shape[1])
        if size != self.array.shape[1]:
            resized = np.zeros((shape[0], size, shape[2]), self.array.dtype)
            if keep:
                resized[:, :keep] = self.array[:, :keep]
            self.array = resized
        self.array[:, keep:] = 0  # a hidden slot's share is 0, and 0 times a leftover NaN would not be

    def read(self, slots: Indices) -> NDArray[Any]:
        return self.array[:, slots]

    def write(self, slots: Indices, entries: NDArray[Any]) -> None:
        self.array[:, slots] = entries


class HostRecurrentStates:
    """The recurrent layers' state, in float32."""

    def __init__(self, spec: ModelSpec) -> None:
        self.layers: LayerArrays = {
            layer: tuple(np.zeros(shape, np.float32) for shape in mixer.state_shapes)
            for layer, mixer in spec.recurrent_layers.items()
        }
        self.nbytes = sum(array.nbytes for arrays in self.layers.values() for array in arrays)

    def read(self) -> LayerArrays:
        return {layer: tuple(array.copy() for array in arrays) for layer, arrays in self.layers.items()}

    def write(self, states: LayerArrays) -> None:
        for layer, arrays in self.layers.items():
            for array, saved in zip(arrays, states[layer], strict=True):
                array[:] = saved

    def clear(self) -> None:
        for arrays in self.layers.values():
            for array in arrays:
                array.fill(0)
