"""Plain global layers on the CPU plugin's fused attention kernel, which reads and writes our f16 pages in place.

The operation is not public API and changes by release, which is why the OpenVINO range is narrow.
"""

import mmap
import platform
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu.arrays import Indices
from npu.openvino import ports
from npu.openvino.runtime import opset, ov
from npu.spec import Attention, ModelSpec

PAGE = 32  # slots
HEAD_MULTIPLE = 16
SEQUENCE_INPUTS = ("past_lens", "subsequence_begins", "block_indices", "block_indices_begins", "max_context_len")


def pageable_layers(spec: ModelSpec) -> set[int]:
    if platform.machine() != "x86_64":  # on Arm the kernel needs SVE, which no supported board has
        return set()
    readers = [attention.kv_layer for attention in spec.attention_layers.values()]
    return {
        layer
        for layer, owner in spec.kv_owners.items()
        if not (owner.window or owner.softcap or owner.head_size % HEAD_MULTIPLE) and readers.count(layer) == 1
    }


def sequence_parameters() -> list[ov.Node]:
    return [_parameter(name, [] if name == "max_context_len" else [-1], ov.Type.i32) for name in SEQUENCE_INPUTS]


def sequence_inputs(slots: Indices) -> dict[str, NDArray[np.int32]]:
    """Global layers hold their tokens in order, so the first new slot is the length of the past."""
    length = int(slots[-1]) + 1
    pages = -(-length // PAGE)
    values = ([slots[0]], [0, len(slots)], range(pages), [0, pages], length)
    return {name: np.array(value, np.int32) for name, value in zip(SEQUENCE_INPUTS, values, strict=True)}


def page_layer(
    layer: int, attention: Attention, projected: list[ov.Output], attended: ov.Node, sequence: list[ov.Node]
) -> list[ov.Node]:
    """Replaces `attended`, given the queries, keys and values. Returns the inputs for the layer's pages."""
    pages = [_parameter(name, [-1] * 4, ov.Type.dynamic) for name in ports.states(layer)]
    heads = (attention.heads, attention.kv_heads, attention.kv_heads)
    rows = [
        opset.reshape(opset.transpose(value, [0, 2, 1, 3]), [-1, count * attention.head_size], False)
        for value, count in zip(projected, heads, strict=True)
    ]
    zero, no_ints, no_floats = np.int32(0), np.zeros(0, np.int32), np.zeros(0, np.float32)
    scale_window_and_slopes = [np.float32(attention.scale), zero, no_floats]
    features_turned_off = [
        *(no_ints, no_ints, no_ints, no_floats),  # score output, cache rotation
        *(no_floats, zero, zero),  # sparse attention
        np.zeros((0, 0, 0, 0), np.float32),  # sinks
        *(zero, no_ints, no_ints, no_ints),  # eviction
        *(no_ints, np.zeros(0, np.uint8), no_ints),  # token types, tree masks
    ]
    arguments = [
        *rows,
        *pages,
        *sequence[:-1],
        *map(opset.constant, scale_window_and_slopes),
        sequence[-1],
        *map(opset.constant, features_turned_off),
    ]
    fused = ov.op._PagedAttentionExtension([argument.output(0) for argument in arguments])
    for kind in "kv":
        fused.get_rt_info()[f"num_{kind}_heads"] = attention.kv_heads
        fused.get_rt_info()[f"{kind}_head_size"] = attention.head_size
    joined = opset.reshape(fused.output(0), [1, -1, attention.heads * attention.head_size], False)
    attended.output(0).replace(joined.output(0))
    return pages


class PagedBacking:
    """Has pages for the whole context. The system gives them memory when they are first written."""

    def __init__(self, request: ov.InferRequest, name: str, attention: Attention, context: int) -> None:
        shape = (-(-context // PAGE), attention.kv_heads, PAGE, attention.head_size)
        memory = mmap.mmap(-1, 2 * int(np.prod(shape)), mmap.MAP_PRIVATE)
        self._pages = np.frombuffer(memory, np.float16).reshape(shape)
        request.set_tensor(name, ov.Tensor(self._pages, shared_memory=True))

    def resize(self, shape: tuple[int, int, int], keep: int) -> None:
        """Nothing to do: the kernel reads no slot beyond the sequence."""

    def read(self, slots: Indices) -> NDArray[Any]:
        return self._pages[slots // PAGE, :, slots % PAGE].swapaxes(0, 1)

    def write(self, slots: Indices, entries: NDArray[Any]) -> None:
        self._pages[slots // PAGE, :, slots % PAGE] = entries.swapaxes(0, 1)


def _parameter(name: str, shape: list[int], element: ov.Type) -> ov.Node:
    parameter = opset.parameter(shape, element, name=name)
    parameter.output(0).set_names({name})
    return parameter
