"""Reads a bundle's graphs, and fits them to a context and a KV type."""

from weakref import WeakValueDictionary

from npu.bundle.reader import Bundle
from npu.cpu.weights import WEIGHTS_FILE
from npu.executor import KvType
from npu.forward import table_widths
from npu.intel import shapes
from npu.intel.parts import Part, cut_graph
from npu.intel.shapes import Slots
from npu.openvino import ports
from npu.openvino.mapping import WeightsMapping
from npu.openvino.runtime import opset, ov

# The NPU plugin's bank knows weights by their addresses, so all the graphs of a bundle must come from one mapping.
_mappings: WeakValueDictionary[str, WeightsMapping] = WeakValueDictionary()


class Graphs:
    """It must outlive whatever is compiled from it."""

    def __init__(self, bundle: Bundle, kv: KvType) -> None:
        self.bundle = bundle
        self.kv = "f32" if kv == "f32" else "f16"
        self.has_kernels = WEIGHTS_FILE in bundle.manifest.files
        self.may_fold = True  # whether the NPU plugin may compile look-alike layers as one
        self.weights_path = bundle.file(ports.WEIGHTS_FILE)
        self.weights = _mappings.setdefault(bundle.identity, WeightsMapping(self.weights_path))

    def read(self, tokens: int, slots: Slots) -> list[Part]:
        name, spec = shapes.GRAPH_FILES[tokens], self.bundle.manifest.spec
        try:
            model = ov.Core().read_model(self.bundle.file(name).read_bytes(), self.weights.tensor)
            model.reshape(shapes.input_shapes(spec, tokens, slots))
            model = _without_inverses(model) if tokens == 1 else model
            _set_outputs_apart(model)
            model = self._with_f16_cache(model) if self.kv == "f16" else model
            return self._needed_parts(model, gives_logits=tokens == 1 or not self.has_kernels)
        except RuntimeError as error:
            raise self.bundle.damaged(f"OpenVINO cannot read {name}") from error

    def _needed_parts(self, model: ov.Model, gives_logits: bool) -> list[Part]:
        """Without logits, a graph needs no head, and no layer past the last that keeps keys or state."""
        spec = self.bundle.manifest.spec
        layers = shapes.expert_layers(spec)
        late = [] if gives_logits else [layer for layer in layers if layer >= spec.last_stateful_layer]
        unneeded = {name for layer in late for name in shapes.expert_ports(layer)}
        unneeded |= set() if gives_logits else {ports.LOGITS}
        results = [each for each in model.get_results() if each.output(0).any_name not in unneeded]
        return cut_graph(model, results, set(table_widths(spec)), [layer for layer in layers if layer not in late])

    def _with_f16_cache(self, model: ov.Model) -> ov.Model:
        """Only the inputs. The NPU plugin cannot partition some graphs that end in a conversion."""
        edges = ov.preprocess.PrePostProcessor(model)
        for name in (name for layer in self.bundle.manifest.spec.kv_owners for name in ports.states(layer)):
            edges.input(name).tensor().set_element_type(ov.Type.f16)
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
