"""Changes to an IR as it is loaded, which suit one plugin."""

import numpy as np

from npu.openvino.runtime import opset, ov

FINE_GROUP, FINE_REACH = 16, 32  # Q6_K's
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
    """Without this mark, the CPU plugin widens 16-bit matrices to f32 as it compiles, and reads twice the bytes."""
    for matmul in _of_type(model, "MatMul"):
        widening = matmul.input_value(1).get_node()
        if widening.get_type_name() == "Convert" and widening.input_value(0).get_node().get_type_name() == "Constant":
            widening.get_rt_info()["decompression_0"] = ""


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
        rows, groups, _ = shape
        packed = opset.constant(rounded.reshape(rows, groups // 2, -1), shared_memory=True)
        weights = opset.multiply(opset.convert(packed, ov.Type.f32), joined.reshape(rows, -1, 1))
        widened = _only_reader(_only_reader(scaled))
        widened.output(0).replace(opset.reshape(weights, [rows, groups * FINE_GROUP], False).output(0))


def _of_type(model: ov.Model, name: str) -> list[ov.Node]:
    return [node for node in model.get_ordered_ops() if node.get_type_name() == name]


def _only_reader(node: ov.Node) -> ov.Node:
    (reader,) = node.output(0).get_target_inputs()
    return reader.get_node()
