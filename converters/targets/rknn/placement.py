"""Which matmuls the NPU may take, and which of them get graphs. The board chooses among them as its memory allows."""

from collections.abc import Callable, Iterator

from converters.reading.weights import Matrix, Weights
from npu.bundle.manifest import Offload
from npu.forward import EXPERT_MATRICES
from npu.rknn.graphs import PROMPT_TOKENS
from npu.rknn.matmul.cutting import Stack
from npu.rknn.placement import ONLY_DOMAIN_BYTES
from npu.spec import ModelSpec
from npu.trace import Matmul, trace

BUFFER_COPIES = 2  # an estimate: a graph's input and output, and each again in the NPU's own layout
SMALLEST_SHARE = 1 / 20  # of a block's largest layer. A smaller one is not worth a call
MOST_EXPERTS = 512  # of all layers together. Each takes about ten contexts, and each of those some descriptors


def place(
    spec: ModelSpec, weights: Weights, host_bytes: Callable[[Matrix], int], with_graphs: bool
) -> tuple[Offload, ...]:
    """Graphs share one address space, so the prefill's layers get theirs first."""
    found = trace(spec)
    stacks = {each: Stack.of(spec, found.matrices, each.weights) for each in (*found.matmuls, *_expert_matmuls(spec))}
    # With any rounding, a router's near ties would choose other experts.
    dense = [each for each in found.matmuls if found.routers.isdisjoint(each.weights)]
    smallest = SMALLEST_SHARE * max(stacks[each].size for each in dense if each.weights[0].startswith("blk."))
    offloads, graphs_left = [], ONLY_DOMAIN_BYTES if with_graphs else 0
    for matmul in (each for each in dense if stacks[each].size >= smallest):
        stack = stacks[matmul]
        graph_bytes = 2 * (stack.size + BUFFER_COPIES * PROMPT_TOKENS * (sum(stack.rows) + stack.columns))
        graph_bytes = graph_bytes if graph_bytes <= graphs_left else 0
        graphs_left -= graph_bytes
        unread = sum(host_bytes(weights.matrices[name]) for name in matmul.weights)
        offloads.append(
            Offload(**matmul._asdict(), device_bytes=stack.size, graph_bytes=graph_bytes, host_bytes=unread)
        )
    # An expert that meets few tokens stays with the CPU, in any mode.
    offloads += [
        Offload(**each._asdict(), device_bytes=stacks[each].size, host_bytes=0) for each in _expert_matmuls(spec)
    ]
    return tuple(offloads)


def _expert_matmuls(spec: ModelSpec) -> Iterator[Matmul]:
    """Those of the layers that a whole prompt passes through."""
    count = 0
    for index, layer in enumerate(spec.layers[: spec.last_stateful_layer]):
        if layer.experts and (count := count + layer.experts.count) <= MOST_EXPERTS:
            gate, up, down = (f"blk.{index}.{name}" for name in EXPERT_MATRICES)
            yield from (Matmul((gate, up), True), Matmul((down,), True))
