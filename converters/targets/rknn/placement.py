"""Which layers go to the NPU. Its address space has 4 GB: the prefill's layers come first, and experts last."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from converters.reading.weights import Matrix, Weights
from npu.bundle.manifest import Offload
from npu.forward import EXPERT_MATRICES
from npu.rknn.graphs import PROMPT_TOKENS
from npu.rknn.matmul.cutting import cut_columns, padded
from npu.spec import ModelSpec
from npu.trace import Matmul, Trace, trace

NPU_BYTES = 3_900_000_000  # of 4 GiB; the rest is for the driver, and for what we cannot know of its use
BUFFER_COPIES = 2  # an estimate: a graph's input and output, and each again in the NPU's own layout
BUFFER_TOKENS = 1 + 32 + PROMPT_TOKENS  # the int8 path has buffers for each of these batches
SMALLEST_SHARE = 1 / 20  # of a block's largest layer. A smaller one is not worth a call
MOST_EXPERTS = 512  # of all layers together. Each takes about ten contexts, and each of those some descriptors


class _Stack(NamedTuple):
    """The shape of a matmul's matrices, one above the other."""

    rows: int
    columns: int
    copies: int

    @classmethod
    def of(cls, found: Trace, matmul: Matmul) -> "_Stack":
        shapes = [found.matrices[name] for name in matmul.weights]
        return cls(sum(padded(shape.rows) for shape in shapes), padded(shapes[0].columns), shapes[0].experts or 1)

    @property
    def size(self) -> int:
        return self.rows * self.columns * self.copies

    @property
    def buffer_bytes(self) -> int:
        return BUFFER_TOKENS * (self.columns + 4 * self.rows * len(cut_columns(self.columns)))

    @property
    def graph_bytes(self) -> int:
        return 2 * (self.size + BUFFER_COPIES * PROMPT_TOKENS * (self.rows + self.columns))


def place(
    spec: ModelSpec, weights: Weights, host_bytes: Callable[[Matrix], int], with_graphs: bool
) -> tuple[Offload, ...]:
    found = trace(spec)
    # With any rounding, a router's near ties would choose other experts.
    dense = {each: _Stack.of(found, each) for each in found.matmuls if found.routers.isdisjoint(each.weights)}
    smallest = SMALLEST_SHARE * max(stack.size for each, stack in dense.items() if each.weights[0].startswith("blk."))
    worthwhile = [matmul for matmul, stack in dense.items() if stack.size >= smallest]
    offloads, seen = [], set()
    int8_left, graphs_left = NPU_BYTES, NPU_BYTES if with_graphs else 0
    for matmul in [*worthwhile, *_expert_matmuls(spec)]:
        stack = _Stack.of(found, matmul)
        needed = stack.size + (0 if stack in seen else stack.buffer_bytes)  # layers of one shape share buffers
        if needed > int8_left:
            continue
        graph_bytes = stack.graph_bytes if matmul in dense and stack.graph_bytes <= graphs_left else 0
        int8_left, graphs_left = int8_left - needed, graphs_left - graph_bytes
        seen.add(stack)
        # An expert that meets few tokens stays with the CPU, in any mode.
        unread = sum(host_bytes(weights.matrices[name]) for name in matmul.weights) if matmul in dense else 0
        offloads.append(Offload(**matmul._asdict(), device_bytes=needed, graph_bytes=graph_bytes, host_bytes=unread))
    return tuple(offloads)


def _expert_matmuls(spec: ModelSpec) -> Iterator[Matmul]:
    """Those of the layers that a whole prompt passes through."""
    count = 0
    for index, layer in enumerate(spec.layers[: spec.last_stateful_layer]):
        if layer.experts and (count := count + layer.experts.count) <= MOST_EXPERTS:
            gate, up, down = (f"blk.{index}.{name}" for name in EXPERT_MATRICES)
            yield from (Matmul((gate, up), True), Matmul((down,), True))
