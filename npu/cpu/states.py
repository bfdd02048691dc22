"""The recurrent layers' state, in arrays that the kernels update in place."""

import numpy as np

from npu.arrays import Floats
from npu.cache.storage import LayerArrays
from npu.cpu import abi
from npu.cpu.storage import untouched
from npu.spec import ModelSpec


class HostStates:
    """A delta rule's matrices lie in strips of columns, as the kernels want them. `read` and `write` hide that."""

    def __init__(self, spec: ModelSpec) -> None:
        self._shapes = {layer: mixer.state_shapes for layer, mixer in spec.recurrent_layers.items()}
        self._arrays = {layer: tuple(map(_allocate, shapes)) for layer, shapes in self._shapes.items()}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for arrays in self._arrays.values() for array in arrays)

    def read(self) -> LayerArrays:
        # One allocation gets huge pages. With one for each layer, page faults took longer than the copying.
        free = np.empty(self.nbytes // 4, np.float32)
        states: LayerArrays = {}
        for layer, arrays in self._arrays.items():
            copies = []
            for array, shape in zip(arrays, self._shapes[layer], strict=True):
                copy, free = free[: array.size], free[array.size :]
                copy.reshape(array.shape)[...] = array
                copies.append(copy.reshape(shape))
            states[layer] = tuple(copies)
        return states

    def write(self, states: LayerArrays) -> None:
        for layer, arrays in self._arrays.items():
            for array, state in zip(arrays, states[layer], strict=True):
                array[...] = state.reshape(array.shape)

    def clear(self) -> None:
        for arrays in self._arrays.values():
            for array in arrays:
                array.fill(0)

    def address(self, layer: int, index: int) -> int:
        return int(self._arrays[layer][index].ctypes.data)


def _allocate(shape: tuple[int, ...]) -> Floats:
    """Matrices come as a [heads, rows, strips, STRIP] view of [heads, strips, rows, STRIP]."""
    floats = untouched((*shape[:-1], 4 * shape[-1])).view(np.float32)
    if len(shape) == 2:
        return floats
    heads, rows, _ = shape
    return floats.reshape(heads, -1, rows, abi.STRIP).swapaxes(1, 2)
