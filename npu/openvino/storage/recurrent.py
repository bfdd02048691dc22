"""The recurrent layers' state, which is always in the IR's own float32 variables."""

import numpy as np

from npu.cache.storage import LayerArrays
from npu.openvino import ports
from npu.openvino.runtime import ov
from npu.spec import ModelSpec


class RecurrentVariables:
    def __init__(self, spec: ModelSpec, request: ov.InferRequest) -> None:
        variables = {variable.name: variable for variable in request.query_state()}
        self._shapes = {layer: mixer.state_shapes for layer, mixer in spec.recurrent_layers.items()}
        self._variables = {
            layer: [variables[name] for name in ports.recurrent_states(layer)[: len(shapes)]]
            for layer, shapes in self._shapes.items()
        }
        self.nbytes = 4 * sum(int(np.prod(shape)) for shapes in self._shapes.values() for shape in shapes)
        self.clear()

    def read(self) -> LayerArrays:
        return {layer: tuple(each.state.data[0].copy() for each in own) for layer, own in self._variables.items()}

    def write(self, states: LayerArrays) -> None:
        for layer, variables in self._variables.items():
            for variable, array in zip(variables, states[layer], strict=True):
                variable.state = ov.Tensor(np.array(array[None], np.float32))

    def clear(self) -> None:
        """A variable that is only reset reads as its old contents until the next step."""
        self.write({layer: tuple(np.zeros(s, np.float32) for s in shapes) for layer, shapes in self._shapes.items()})
