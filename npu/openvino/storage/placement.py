"""The two ways to run the IR: with its state, or with arrays of ours in the state's place."""

from typing import Any, Protocol

from numpy.typing import NDArray

from npu.cache.memory import MemoryStep
from npu.openvino import ports
from npu.openvino.runtime import ov
from npu.openvino.storage import paged
from npu.openvino.storage.bound import BoundBacking, bind_variable
from npu.openvino.storage.state import StateBacking, widen_state
from npu.openvino.storage.variables import Backing
from npu.spec import ModelSpec


class KvPlacement(Protocol):
    def adapt(self, model: ov.Model) -> ov.Model:
        """The model to compile."""

    def attach(self, request: ov.InferRequest) -> dict[str, Backing]:
        """A backing for each of the IR's variables."""

    def inputs(self, step: MemoryStep) -> dict[str, NDArray[Any]]:
        """Those that `adapt` added."""

    def commit(self, step: MemoryStep, outputs: list[NDArray[Any]]) -> None:
        """Finishes a step, given the outputs that `adapt` added."""


class InState:
    def __init__(self, dtype: str) -> None:
        self._dtype = dtype

    def adapt(self, model: ov.Model) -> ov.Model:
        if self._dtype == "float32":
            widen_state(model)
        return model

    def attach(self, request: ov.InferRequest) -> dict[str, Backing]:
        return {state.name: StateBacking(state, self._dtype) for state in request.query_state()}

    def inputs(self, step: MemoryStep) -> dict[str, NDArray[Any]]:
        return {}

    def commit(self, step: MemoryStep, outputs: list[NDArray[Any]]) -> None:
        pass


class OnHost:
    """For f16 on the CPU.

    That plugin holds an f16 state of varying length in two f32 buffers, and copies one to the other at every step:
    four times the memory, and a third of a small model's time. Its fused stateful attention avoids that, but reads
    every chunk after the first some ten times slower.
    """

    def __init__(self, spec: ModelSpec, context: int) -> None:
        self._context = context
        self._owners = spec.kv_owners
        self._paged = paged.pageable_layers(spec)
        self._bound_windows = {
            name: owner.window
            for layer, owner in self._owners.items()
            if layer not in self._paged
            for name in ports.states(layer)
        }
        self._backings: dict[str, Backing] = {}

    def adapt(self, model: ov.Model) -> ov.Model:
        nodes = {node.get_friendly_name(): node for node in model.get_ops()}
        inputs, outputs = model.get_parameters(), model.get_results()
        for name in self._bound_windows:
            parameter, result = bind_variable(name, nodes[ports.read_node(name)], _new_entries(nodes, name))
            inputs.append(parameter)
            outputs.append(result)
        sequence = paged.sequence_parameters() if self._paged else []
        for layer in sorted(self._paged):
            projected = [nodes[ports.queries_node(layer)].input_value(0)]
            projected += [_new_entries(nodes, name) for name in ports.states(layer)]
            inputs += paged.page_layer(
                layer, self._owners[layer], projected, nodes[ports.attended_node(layer)], sequence
            )
        replaced = {name for layer in self._owners for name in ports.states(layer)}
        recurrent = [sink for sink in model.get_sinks() if sink.get_variable_id() not in replaced]
        return ov.Model(outputs, recurrent, inputs + sequence).clone()  # the clone has none of the cut-off nodes

    def attach(self, request: ov.InferRequest) -> dict[str, Backing]:
        self._backings = {name: BoundBacking(request, name) for name in self._bound_windows}
        for layer in self._paged:
            for name in ports.states(layer):
                self._backings[name] = paged.PagedBacking(request, name, self._owners[layer], self._context)
        return self._backings

    def inputs(self, step: MemoryStep) -> dict[str, NDArray[Any]]:
        return paged.sequence_inputs(step.placements[None].slots) if self._paged else {}

    def commit(self, step: MemoryStep, outputs: list[NDArray[Any]]) -> None:
        for (name, window), entries in zip(self._bound_windows.items(), outputs, strict=True):
            self._backings[name].write(step.placements[window].slots, entries[0])


def _new_entries(nodes: dict[str, ov.Node], state: str) -> ov.Output:
    return nodes[ports.write_node(state)].input_value(2)
