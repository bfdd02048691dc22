"""Reads a bundle's graphs, and fits them to a context and a KV type."""

from weakref import WeakValueDictionary

import numpy as np

from npu.bundle.reader import Bundle
from npu.executor import KvType
from npu.intel import shapes
from npu.openvino import ports
from npu.openvino.runtime import opset, ov

Slots = dict[int | None, int]  # by window; -1 for any number

# The NPU plugin's bank knows weights by their addresses, so all the graphs of a bundle must come from one mapping.
_mappings: WeakValueDictionary[str, np.memmap] = WeakValueDictionary()


class Graphs:
    """It must outlive whatever is compiled from it."""

    def __init__(self, bundle: Bundle, kv: KvType) -> None:
        self.bundle = bundle
        self.kv = kv
        self.may_fold = True  # whether the NPU plugin may compile look-alike layers as one
        self.weights_path = bundle.file(ports.WEIGHTS_FILE)
        self._mapping = _mappings.setdefault(bundle.identity, np.memmap(self.weights_path, np.uint8, "c"))

    def read(self, core: ov.Core, tokens: int, slots: Slots) -> ov.Model:
        name = shapes.GRAPH_FILES[tokens]
        try:
            model = core.read_model(self.bundle.file(name).read_bytes(), ov.Tensor(self._mapping, shared_memory=True))
            model.reshape(shapes.input_shapes(self.bundle.manifest.spec, tokens, slots))
            model = _without_inverses(model) if tokens == 1 else model
            _set_outputs_apart(model)
            return self._with_f16_cache(model) if self.kv == "f16" else model
        except RuntimeError as error:
            raise self.bundle.damaged(f"OpenVINO cannot read {name}") from error

    def _with_f16_cache(self, model: ov.Model) -> ov.Model:
        edges = ov.preprocess.PrePostProcessor(model)
        for name in (name for layer in self.bundle.manifest.spec.kv_owners for name in ports.states(layer)):
            edges.input(name).tensor().set_element_type(ov.Type.f16)
            edges.output(shapes.new_entries(name)).tensor().set_element_type(ov.Type.f16)
        return edges.build()


def _set_outputs_apart(model: ov.Model) -> None:
    """Gives each output a node of its own, which adds a first axis.

    The NPU plugin compiles look-alike parts of a graph as one function. If only some of them end in an output, it fails
    or mixes up their tensors. RoPE is such a part where queries and keys have as many heads.
    """
    for result in model.get_results():
        source = result.input_value(0)
        apart = opset.unsqueeze(source, 0).output(0)
        names = source.get_names()
        source.set_names(set())
        result.input(0).replace_source_output(apart)
        apart.set_names(names)
    model.validate_nodes_and_infer_types()


def _without_inverses(model: ov.Model) -> ov.Model:
    """For one token, the delta rule has no system of equations to solve."""
    for node in model.get_ops():
        if node.get_friendly_name().startswith(shapes.INVERSE_NODES):
            node.output(0).replace(model.input(shapes.IDENTITY))
    return model
