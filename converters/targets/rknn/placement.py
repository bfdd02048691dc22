"""Which dense layers go to the NPU. Its address space has 4 GB, so the layers of the prefill come first."""

from collections.abc import Callable
from math import prod

from converters.reading.weights import Matrix, Weights
from npu.bundle.manifest import Offload
from npu.rknn.graphs import PROMPT_TOKENS
from npu.spec import ModelSpec
from npu.trace import trace

NPU_BYTES = 3_900_000_000  # of 4 GiB; the rest is for the driver, and for what we cannot know of its use
BUFFER_COPIES = 2  # an estimate: a graph's input and output, and each again in the NPU's own layout
SMALLEST_SHARE = 1 / 20  # of a block's largest layer. A smaller one is not worth a call


def place(spec: ModelSpec, weights: Weights, host_bytes: Callable[[Matrix], int]) -> tuple[Offload, ...]:
    found = trace(spec)
    # In fp16, a router's near ties would choose other experts.
    matmuls = [matmul for matmul in found.matmuls if found.routers.isdisjoint(matmul.weights)]
    stacks = {matmul: [weights.matrices[name] for name in matmul.weights] for matmul in matmuls}
    sizes = {matmul: sum(prod(matrix.shape) for matrix in stack) for matmul, stack in stacks.items()}
    smallest = SMALLEST_SHARE * max(size for matmul, size in sizes.items() if matmul.weights[0].startswith("blk."))
    offloads, left = [], NPU_BYTES
    for matmul, stack in stacks.items():
        edges = stack[0].shape[1] + sum(matrix.shape[0] for matrix in stack)
        needed = 2 * (sizes[matmul] + BUFFER_COPIES * PROMPT_TOKENS * edges)
        if sizes[matmul] >= smallest and needed <= left:
            left -= needed
            offloads.append(Offload(**matmul._asdict(), device_bytes=needed, host_bytes=sum(map(host_bytes, stack))))
    return tuple(offloads)
