"""Where the IR's keys and values lie while it runs: in its own state, or in arrays of ours bound in its place."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu.arrays import Indices
from npu.cache.kv_cache import Step
from npu.cache.storage import Rows
from npu.openvino import ports
from npu.openvino.runtime import opset, ov
from npu.rope import move_keys
from npu.spec import ModelSpec


class TensorStorage(ABC):
    """A [kv_heads, slots, head_size] array for each of the IR's variables."""

    def __init__(self, spec: ModelSpec, dtype: str) -> None:
        self._owners = spec.kv_owners
        self._ropes = spec.ropes
        self._dtype = dtype
        self._layer_bytes = dict.fromkeys(self._owners, 0)

    @abstractmethod
    def adapt(self, model: ov.Model) -> ov.Model:
        """The model to compile."""

    @abstractmethod
    def attach(self, request: ov.InferRequest) -> None: ...

    @abstractmethod
    def commit(self, step: Step, outputs: list[NDArray[Any]]) -> None:
        """Finishes a step, given the outputs that follow the logits."""

    @abstractmethod
    def _contents(self, name: str) -> NDArray[Any]:
        """A view, which the next inference may end."""

    @abstractmethod
    def _assign(self, name: str, contents: NDArray[Any]) -> None: ...

    @property
    def nbytes(self) -> int:
        return sum(self._layer_bytes.values())

    def resize(self, layer: int, capacity: int, keep: int) -> None:
        for name in ports.states(layer):
            resized = self._zeros(layer, capacity)
            if keep:
                resized[:, :keep] = self._contents(name)[:, :keep]
            self._assign(name, resized)
        self._layer_bytes[layer] = 2 * resized.nbytes

    def read(self, layer: int, slots: Indices) -> Rows:
        if len(slots) == 0:  # the layer may have no array yet
            return Rows(self._zeros(layer, 0), self._zeros(layer, 0))
        return Rows(*(self._contents(name)[:, slots] for name in ports.states(layer)))

    def write(self, layer: int, slots: Indices, rows: Rows) -> None:
        for name, entries in zip(ports.states(layer), rows, strict=True):
            contents = self._contents(name).copy()
            contents[:, slots] = entries
            self._assign(name, contents)

    def moved(self, layer: int, rows: Rows, distance: int) -> Rows:
        return Rows(move_keys(rows.keys, self._ropes[self._owners[layer].rope], distance), rows.values)

    def _zeros(self, layer: int, slots: int) -> NDArray[Any]:
        attention = self._owners[layer]
        return np.zeros((attention.kv_heads, slots, attention.head_size), self._dtype)


class StateStorage(TensorStorage):
    """The IR's state variables, which the IR writes itself."""

    def adapt(self, model: ov.Model) -> ov.Model:
        if self._dtype == "float16":
            return model
        for variable in model.get_variables():
            info = variable.get_info()
            info.data_type = ov.Type.f32
            variable.update(info)
        for node in model.get_ops():
            if node.get_type_name() in ("ReadValue", "Assign"):  # each is fed by a conversion to f16
                node.input_value(0).get_node().set_attribute("destination_type", "f32")
        model.validate_nodes_and_infer_types()
        return model

    def attach(self, request: ov.InferRequest) -> None:
        self._states = {state.name: state for state in request.query_state()}

    def commit(self, step: Step, outputs: list[NDArray[Any]]) -> None:
        pass

    def _contents(self, name: str) -> NDArray[Any]:
        contents: NDArray[Any] = self._states[name].state.data[0]
        return contents

    def _assign(self, name: str, contents: NDArray[Any]) -> None:
        self._states[name].state = ov.Tensor(contents[None])


class BoundStorage(TensorStorage):
    """Our own f16 arrays. The IR reads them as inputs and returns only the new entries.

    The CPU plugin holds an f16 state of varying length in two f32 buffers and copies one to the other at every
    step: four times the memory, and a third of a small model's time.
    """

    def adapt(self, model: ov.Model) -> ov.Model:
        self._arrays: dict[str, NDArray[Any]] = {}
        self._windows = {name: owner.window for layer, owner in self._owners.items() for name in ports.states(layer)}
        reads = {node.get_variable_id(): node for node in model.get_ops() if node.get_type_name() == "ReadValue"}
        writes = {sink.get_variable_id(): sink for sink in model.get_sinks()}
        inputs, outputs = model.get_parameters(), model.get_results()
        for name in self._windows:
            inputs.append(opset.parameter(reads[name].get_output_partial_shape(0), ov.Type.f16))
            reads[name].output(0).replace(inputs[-1].output(0))
            inputs[-1].output(0).set_names({name})
            scatter = writes[name].input_value(0).get_node().input_value(0).get_node()
            outputs.append(opset.result(opset.convert(scatter.input_value(2), ov.Type.f16)))
        return ov.Model(outputs, inputs).clone()  # the clone is rid of the Assign nodes

    def attach(self, request: ov.InferRequest) -> None:
        self._request = request

    def commit(self, step: Step, outputs: list[NDArray[Any]]) -> None:
        for (name, window), entries in zip(self._windows.items(), outputs, strict=True):
            self._arrays[name][:, step.placements[window].slots] = entries[0]

    def _contents(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def _assign(self, name: str, contents: NDArray[Any]) -> None:
        self._request.set_tensor(name, ov.Tensor(contents[None], shared_memory=True))
        self._arrays[name] = contents
