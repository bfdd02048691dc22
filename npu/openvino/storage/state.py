"""Keys and values in the IR's own state, which the IR writes itself."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu.arrays import Indices
from npu.openvino.runtime import ov


def widen_state(model: ov.Model) -> None:
    """The IR keeps keys and values in f16; this makes them f32."""
    for variable in model.get_variables():
        info = variable.get_info()
        info.data_type = ov.Type.f32
        variable.update(info)
    for node in model.get_ops():
        if node.get_type_name() in ("ReadValue", "Assign") and node.get_input_element_type(0) == ov.Type.f16:
            node.input_value(0).get_node().set_attribute("destination_type", "f32")  # it is a conversion
    model.validate_nodes_and_infer_types()


class StateBacking:
    def __init__(self, state: Any, dtype: str) -> None:  # OpenVINO does not export the state's class
        self._state = state
        self._dtype = dtype

    def resize(self, shape: tuple[int, int, int], keep: int) -> None:
        resized = np.zeros(shape, self._dtype)
        if keep:
            resized[:, :keep] = self.read(np.arange(keep))
        self._state.state = ov.Tensor(resized[None])

    def read(self, slots: Indices) -> NDArray[Any]:
        entries: NDArray[Any] = self._state.state.data[0][:, slots]
        return entries

    def write(self, slots: Indices, entries: NDArray[Any]) -> None:
        contents = self._state.state.data.copy()
        contents[0][:, slots] = entries
        self._state.state = ov.Tensor(contents)
