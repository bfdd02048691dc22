"""Cuts a graph where the kernels take over: at each mixture of experts."""

from typing import NamedTuple

from npu.intel.shapes import expert_ports
from npu.openvino.runtime import opset, ov


class Part(NamedTuple):
    """A value that a later part needs is an output of this one, and an input of that one under the same name."""

    model: ov.Model
    experts: int | None = None  # the layer whose experts follow it
    unit: float = 1  # in which the next part takes their result


def cut_graph(model: ov.Model, results: list[ov.Node], tables: set[str], layers: list[int]) -> list[Part]:
    """All that `results` need. `tables` names the embeddings' inputs, and `layers` have the experts."""
    starts = dict.fromkeys(tables, 0) | {expert_ports(layer).result: at for at, layer in enumerate(layers, 1)}
    earliest = _earliest_parts(model, starts)
    ends = [[each for each in results if earliest[each.get_instance_id()] == at] for at in range(len(layers) + 1)]
    owners: dict[int, int] = {}
    passed: dict[str, ov.Node] = {}
    inputs = [_take_nodes(at, ends, earliest, owners, passed) for at in range(len(ends))]
    models = [ov.Model(own, parameters).clone() for own, parameters in zip(ends, inputs, strict=True)]
    units = [model.get_rt_info(expert_ports(layer).result).astype(float) for layer in layers]
    return [*map(Part, models, layers, units), Part(models[-1])]


def _earliest_parts(model: ov.Model, starts: dict[str, int]) -> dict[int, int]:
    """By node. Weights, masks and caches, which no token has reached, have none: each part may read them."""
    earliest: dict[int, int] = {}
    for node in model.get_ordered_ops():
        if node.get_type_name() == "Parameter":
            part = starts.get(node.output(0).any_name)
        else:
            sources = (earliest.get(each.get_node().get_instance_id()) for each in node.input_values())
            part = max((each for each in sources if each is not None), default=None)
        if part is not None:
            earliest[node.get_instance_id()] = part
    return earliest


def _take_nodes(
    part: int, ends: list[list[ov.Node]], earliest: dict[int, int], owners: dict[int, int], passed: dict[str, ov.Node]
) -> list[ov.Node]:
    """Gives the part each node that its results need and no earlier part has computed. Returns its inputs."""
    pending, seen, inputs = list(ends[part]), set(), []
    while pending:
        node = pending.pop()
        if (number := node.get_instance_id()) in seen:
            continue
        seen.add(number)
        if node.get_type_name() == "Parameter":
            inputs.append(node)
        elif number in earliest:
            owners[number] = part
        for reader in node.inputs():
            source = reader.get_source_output()
            if (owner := owners.get(source.get_node().get_instance_id(), part)) < part:
                reader.replace_source_output(_passed_on(source, ends[owner], passed))
            pending.append(reader.get_source_output().get_node())
    return inputs


def _passed_on(source: ov.Output, results: list[ov.Node], passed: dict[str, ov.Node]) -> ov.Output:
    """Names count up, so that a compiled part is found in the cache at the next start."""
    key = f"{source.get_node().get_instance_id()}.{source.get_index()}"
    if key not in passed:
        name, output = f"passed.{len(passed)}", opset.unsqueeze(source, 0)  # every output has a first axis more
        passed[key] = opset.parameter(source.get_partial_shape(), source.get_element_type(), name=name)
        for node in output, passed[key]:
            node.output(0).set_names({name})
        results.append(opset.result(output))
    return passed[key].output(0)
