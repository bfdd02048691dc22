"""Which dense layers go to the NPU. Its address space has 4 GB, so what reads the prompt comes first."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, cast

from converters.reading.weights import Matrix, Weights
from npu.bundle.manifest import Offload
from npu.forward import Operations, forward
from npu.rknn.graphs import PROMPT_TOKENS
from npu.spec import ModelSpec

NPU_BYTES = 3_900_000_000  # of 4 GiB; the rest is for the driver, and for what we cannot know of its use
BUFFER_COPIES = 2  # an estimate: a graph's input and output, and each again in the NPU's own layout
SMALLEST_SHARE = 1 / 20  # of a block's largest layer. A smaller one is not worth a call


class _Product(NamedTuple):
    weights: tuple[str, ...]
    is_for_prompt: bool


class _Tracer:
    """Lists the forward pass's products. Every other operation passes its first value on."""

    def __init__(self) -> None:
        self.products: list[_Product] = []
        self._is_narrow = False

    def linears(self, x: object, weights: list[str]) -> list[_Product]:
        self.products.append(_Product(tuple(weights), not self._is_narrow))
        return self.products[-1:] * len(weights)

    def linear(self, x: object, weight: str) -> _Product:
        return self.linears(x, [weight])[0]

    def experts(self, x: object, scores: _Product, layer: int) -> object:
        self.products.remove(scores)  # in fp16, near ties would choose other experts
        return x

    def narrow(self, values: list[object]) -> list[object]:
        self._is_narrow = True
        return values

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        return lambda first, *rest: first


def place(spec: ModelSpec, weights: Weights, host_bytes: Callable[[Matrix], int]) -> tuple[Offload, ...]:
    tracer = _Tracer()
    forward(cast(Operations[object], tracer), spec)
    stacks = {product: [weights.matrices[name] for name in product.weights] for product in tracer.products}
    sizes = {product: sum(prod(matrix.shape) for matrix in stack) for product, stack in stacks.items()}
    smallest = SMALLEST_SHARE * max(size for product, size in sizes.items() if product.weights[0].startswith("blk."))
    offloads, left = [], NPU_BYTES
    for product, stack in stacks.items():
        edges = stack[0].shape[1] + sum(matrix.shape[0] for matrix in stack)
        needed = 2 * (sizes[product] + BUFFER_COPIES * PROMPT_TOKENS * edges)
        if sizes[product] >= smallest and needed <= left:
            left -= needed
            offloads.append(Offload(**product._asdict(), device_bytes=needed, host_bytes=sum(map(host_bytes, stack))))
    return tuple(offloads)
