"""Keys and values in an f16 array of ours. The graph reads it as an input, and returns only the new entries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu.arrays import Indices
from npu.openvino.runtime import opset, ov


def bind_variable(name: str, read: ov.Node, new_entries: ov.Output) -> tuple[ov.Node, ov.Node]:
    """Returns the input that replaces the variable, and the output of its new entries."""
    parameter = opset.parameter(read.get_output_partial_shape(0), ov.Type.f16)
    read.output(0).replace(parameter.output(0))
    parameter.output(0).set_names({name})
    return parameter, opset.result(opset.convert(new_entries, ov.Type.f16))


class BoundBacking:
    def __init__(self, request: ov.InferRequest, name: str) -> None:
        self._request = request
        self._name = name
        self._array = np.zeros((0, 0, 0), np.float16)

    def resize(self, shape: tuple[int, int, int], keep: int) -> None:
        resized = np.zeros(shape, np.float16)
        if keep:
            resized[:, :keep] = self._array[:, :keep]
        self._request.set_tensor(self._name, ov.Tensor(resized[None], shared_memory=True))
        self._array = resized

    def read(self, slots: Indices) -> NDArray[Any]:
        return self._array[:, slots]

    def write(self, slots: Indices, entries: NDArray[Any]) -> None:
        self._array[:, slots] = entries
