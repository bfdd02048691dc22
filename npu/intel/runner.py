"""A phase's graph, compiled for one device. All its sizes are compiled at the start, since one can take minutes."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from common.errors import DeviceError
from npu.arrays import Floats
from npu.intel.device import Device, device_failures
from npu.intel.graphs import Graphs
from npu.intel.shapes import GRAPH_FILES, Arrays, Slots, expert_ports
from npu.openvino import ports
from npu.openvino.runtime import ov

log = logging.getLogger(__name__)
RunExperts = Callable[[int, Floats, Floats], Floats]  # from the layer, the tokens' rows and their scores


class CompiledPart(NamedTuple):
    request: ov.InferRequest
    inputs: list[str]
    experts: int | None
    unit: float


class GraphRunner:
    def __init__(
        self, device: Device, graphs: Graphs, tokens: int, sizes: list[Slots], run_experts: RunExperts | None = None
    ) -> None:
        """`sizes` rise, and differ only in the slots of the global layers."""
        self.device, self.tokens = device, tokens
        self.fault: str | None = None
        self.parts: dict[int, list[CompiledPart]] = {}  # by global slots
        self._graphs, self._run_experts = graphs, run_experts
        self._requests: dict[str, ov.InferRequest] = {}
        # Another device than the NPU takes any shape, and would hold a copy of the weights for each graph.
        shared = self._compile(sizes[0] | {None: -1}) if len(sizes) > 1 and not device.is_npu else None
        for size in sizes:
            try:
                self.parts[size.get(None, 0)] = shared or self._compile(size)
            except DeviceError as error:
                if not (self.parts and graphs.has_kernels):
                    raise
                self.fault = f"the CPU works beyond {max(self.parts)} tokens, because {error}"
                log.warning("%s", self.fault)
                break

    def run(self, slots: int, inputs: Arrays, count: int) -> Arrays:
        """The first `count` rows are tokens, and the others padding. The outputs hold until the next step."""
        outputs: Arrays = {}
        for request, names, layer, unit in self.parts[slots]:
            with device_failures(self.device.name):
                own = {name: inputs[name] if name in inputs else outputs[name] for name in names}
                results = request.infer(own, share_inputs=True, share_outputs=True)
            outputs |= {port.any_name: array[0] for port, array in results.items()}
            if layer is not None:
                assert self._run_experts
                x, scores, result = expert_ports(layer)
                self._require_finite(outputs[x], outputs[scores])
                mixed = self._run_experts(layer, outputs[x][0, :count], outputs[scores][0, :count]) / np.float32(unit)
                outputs[result] = np.pad(mixed, ((0, outputs[x].shape[1] - len(mixed)), (0, 0)), "edge")[None]
        self._require_finite(*[outputs[ports.LOGITS]] if ports.LOGITS in outputs else outputs.values())
        return outputs

    def _require_finite(self, *arrays: Floats) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise DeviceError(f"the output of {self.device.name} is not finite; run `edgellm check`")

    def _compile(self, slots: Slots) -> list[CompiledPart]:
        name, parts = GRAPH_FILES[self.tokens], []
        context = "any context" if -1 in slots.values() else f"{max(slots.values())} slots"
        log.info("compiling %s for %s on %s, unless it is cached", name, context, self.device.name)
        with self._graphs.weights.being_copied():
            for index, (model, experts, unit) in enumerate(self._graphs.read(self.tokens, slots)):
                shapes = {port.any_name: str(port.partial_shape) for port in model.inputs}
                key = repr((index, shapes))  # a part without global attention serves every size
                if key not in self._requests:
                    self._requests[key] = self.device.compile(model, self.tokens, f"part {index + 1} of {name}")
                parts.append(CompiledPart(self._requests[key], list(shapes), experts, unit))
        return parts
