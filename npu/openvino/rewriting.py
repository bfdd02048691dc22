"""Changes to an IR as it is loaded, which suit one plugin."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu.arrays import Floats
from npu.openvino.runtime import opset, ov

GROUP = 32
FINE_GROUP, FINE_REACH = 16, 32  # Q6_K's
MOST_STRAY = 0.1  # of all weights
BATCH_GROUPS = 1 << 13


def fuse_attention(model: ov.Model) -> None:
    """Gives attention the node by which the GPU plugin knows a language model, and for which it has kernels.

    Heads that share a KV head stay rows of one matmul, so no cache is broadcast. That node cannot cap scores.
    """
    for softmax in _of_type(model, "Softmax"):
        masked = softmax.input_value(0).get_node()
        if masked.get_type_name() != "Add" or len(softmax.get_output_partial_shape(0)) != 4:
            continue  # a router's
        scores, scale = masked.input_value(0).get_node(), 1.0
        while scores.get_type_name() in ("Reshape", "Multiply"):
            if scores.get_type_name() == "Multiply":
                scale *= scores.input_value(1).get_node().get_data().item()
            scores = scores.input_value(0).get_node()
        if scores.get_type_name() != "MatMul":
            continue
        mixed = _only_reader(_only_reader(softmax))
        queries, keys = scores.input_values()
        heads, kv_heads = (each.get_partial_shape()[1].get_length() for each in (softmax.output(0), keys))
        mask = opset.tile(masked.input_value(1), [1, 1, heads // kv_heads, 1])
        fused = opset.scaled_dot_product_attention(queries, keys, mixed.input_value(1), mask, np.float32(scale))
        mixed.output(0).replace(fused.output(0))
    model.validate_nodes_and_infer_types()


def keep_floats_narrow(model: ov.Model) -> None:
    """Without this mark, the CPU plugin widens 16-bit matrices to f32 as it compiles, and holds twice the bytes."""
    for matmul in _of_type(model, "MatMul"):
        if (constant := _float_matrix(matmul)) is not None and constant.get_element_type() != ov.Type.f32:
            matmul.input_value(1).get_node().get_rt_info()["decompression_0"] = ""


def round_stray_floats(model: ov.Model) -> None:
    """Rounds the few float matrices of a quantised model to 8 bits, since the CPU plugin's float kernels are slow.

    Routers stay as they are, and so do the offsets, which multiply sums of activations.
    """
    if _of_type(model, "TopK"):
        return
    matmuls = [
        each for each in _of_type(model, "MatMul") if each.input_value(0).get_node().get_type_name() != "ReduceSum"
    ]
    floats = {each: constant for each in matmuls if (constant := _float_matrix(each)) is not None}
    sizes = {each: prod(each.get_input_shape(1)) for each in matmuls if each.get_input_partial_shape(1).is_static}
    if sum(sizes[each] for each in floats) > MOST_STRAY * sum(sizes.values()):
        return
    for matmul, constant in floats.items():
        rows, columns = constant.get_output_shape(0)
        if columns % GROUP == 0:
            values = constant.get_data(dtype=np.float32, copy=True).reshape(rows, -1, GROUP)
            scales = abs(values).max(-1) / np.float32(127)
            _replace_matrix(matmul.input_value(1), np.rint(values / np.where(scales, scales, 1)[..., None]), scales)


def join_fine_groups(model: ov.Model) -> None:
    """Rounds Q6_K's pairs of groups of 16 to 8-bit groups of 32, which the CPU plugin's int8 kernels can take.

    The group with the larger scale keeps its values. The other's move by at most an eighth of that one's step.
    """
    for constant in _of_type(model, "Constant"):
        shape = list(constant.get_output_shape(0))
        if constant.get_element_type() != ov.Type.i8 or len(shape) != 3 or shape[2] != FINE_GROUP or shape[1] % 2:
            continue
        codes = constant.get_data().reshape(-1, 2, FINE_GROUP)
        if codes.min() < -FINE_REACH or codes.max() >= FINE_REACH:
            continue
        scaled = _only_reader(_only_reader(constant))
        scales = scaled.input_value(1).get_node().get_data().reshape(-1, 2).astype(np.float32)
        joined = np.where(abs(scales[:, 0]) >= abs(scales[:, 1]), scales[:, 0], scales[:, 1]) * (FINE_REACH / 128)
        ratios = (scales / np.where(joined, joined, 1)[:, None])[:, :, None]
        rounded = np.empty_like(codes)
        for batch in (slice(start, start + BATCH_GROUPS) for start in range(0, len(codes), BATCH_GROUPS)):
            rounded[batch] = np.minimum(np.rint(codes[batch] * ratios[batch]), 127)
        widened = _only_reader(_only_reader(scaled)).output(0)
        _replace_matrix(widened, rounded.reshape(shape[0], -1, GROUP), joined.reshape(shape[0], -1))


def _replace_matrix(matrix: ov.Output, codes: NDArray[Any], scales: Floats) -> None:
    packed = opset.constant(codes.astype(np.int8, copy=False), shared_memory=True)
    weights = opset.multiply(opset.convert(packed, ov.Type.f32), scales[..., None])
    matrix.replace(opset.reshape(weights, [len(codes), -1], False).output(0))


def _float_matrix(matmul: ov.Node) -> ov.Node | None:
    """The constant, if that is all that its matrix is."""
    node = matmul.input_value(1).get_node()
    node = node.input_value(0).get_node() if node.get_type_name() == "Convert" else node
    return node if node.get_type_name() == "Constant" else None


def _of_type(model: ov.Model, name: str) -> list[ov.Node]:
    return [node for node in model.get_ordered_ops() if node.get_type_name() == name]


def _only_reader(node: ov.Node) -> ov.Node:
    (reader,) = node.output(0).get_target_inputs()
    return reader.get_node()
