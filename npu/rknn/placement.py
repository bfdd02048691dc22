"""Which of a bundle's offloads go to the NPU, within a memory budget, and in which of its address spaces."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from npu.bundle.manifest import Offload
from npu.executor import Mode
from npu.rknn import speed
from npu.rknn.matmul.abi import MAX_BATCH, MAX_CORES
from npu.rknn.matmul.cutting import DESCRIPTORS_PER_CONTEXT, Stack
from npu.sharing import NpuShare, NpuUse
from npu.spec import ModelSpec
from npu.trace import trace

SMALL_BATCH = 32
DOMAIN_BYTES = 2 << 30  # of an IOMMU domain's 4 GiB: as much as owners fill each of several
ONLY_DOMAIN_BYTES = 3_900_000_000  # the rest is for the driver
CONTEXT_BYTES = 64 << 10  # an estimate: the library allocates buffers of its own


class Placed(NamedTuple):
    offload: Offload
    stack: Stack
    batches: tuple[int, ...]  # the token counts that get contexts, rising
    domain: int = 0

    @property
    def device_bytes(self) -> int:
        return self.stack.size + self.stack.pieces(MAX_CORES) * len(self.batches) * CONTEXT_BYTES

    def descriptors(self, cores: int) -> int:
        return self.stack.pieces(cores) * (1 + len(self.batches) * DESCRIPTORS_PER_CONTEXT)


def share(spec: ModelSpec, offloads: Sequence[Offload], use: NpuUse) -> NpuShare:
    """The int8 path's, with the most that either path holds, and the most that either adds to the process."""
    placed, graphs = place_int8(spec, offloads, use), place_graphs(spec, offloads, use)
    held = tuple(each.offload for each in placed)
    paths = [(_int8_bytes(placed, use), _unread(held, use.mode))]
    if graphs:
        paths.append((sum(each.graph_bytes for each in graphs), _unread(graphs, use.mode)))
    most, added = max(size for size, _ in paths), max(size - unread for size, unread in paths)
    estimate = speed.estimate_prefill(spec, [each.stack for each in placed if each.offload.is_for_prompt])
    return NpuShare(held, most, most - added, prefill_share=estimate.share, prefill_tokens_per_s=estimate.tokens_per_s)


def place_int8(spec: ModelSpec, offloads: Sequence[Offload], use: NpuUse) -> list[Placed]:
    """The most useful first."""
    placed: list[Placed] = []
    addresses = ONLY_DOMAIN_BYTES if use.domains == 1 else use.domains * DOMAIN_BYTES
    for candidate in _by_usefulness(spec, offloads, use.mode):
        trying = [*placed, candidate]
        needed = _int8_bytes(trying, use)
        if needed <= addresses and _fits(needed, [each.offload for each in trying], use):
            placed = trying
    return _spread(placed, offloads) if use.domains > 1 else placed


def place_graphs(spec: ModelSpec, offloads: Sequence[Offload], use: NpuUse) -> list[Offload]:
    """The most useful first. Graphs all lie in one domain, which the converter has seen to."""
    placed: list[Offload] = []
    for candidate in _by_usefulness(spec, [each for each in offloads if each.graph_bytes], use.mode):
        trying = [*placed, candidate.offload]
        if _fits(sum(each.graph_bytes for each in trying), trying, use):
            placed = trying
    return placed


def _by_usefulness(spec: ModelSpec, offloads: Sequence[Offload], mode: Mode) -> list[Placed]:
    """The prompt's first, each by the time that it saves for the memory that it takes."""
    shapes, candidates = trace(spec).matrices, []
    for offload in (each for each in offloads if each.is_used_in(mode)):
        stack = Stack.of(spec, shapes, offload.weights)
        batches: tuple[int, ...] = (SMALL_BATCH, MAX_BATCH) if offload.is_for_prompt else (SMALL_BATCH,)
        batches = (SMALL_BATCH,) if stack.experts else batches if mode == "fast" else (1, *batches)
        candidates.append(Placed(offload, stack, batches))
    return sorted(
        candidates,
        key=lambda each: (
            bool(each.stack.experts),
            not each.offload.is_for_prompt,
            -speed.saved_seconds(each.stack) / each.device_bytes,
        ),
    )


def _fits(device_bytes: int, offloads: Sequence[Offload], use: NpuUse) -> bool:
    return use.memory is None or device_bytes - _unread(offloads, use.mode) <= use.memory


def _unread(offloads: Sequence[Offload], mode: Mode) -> int:
    return sum(each.host_bytes for each in offloads) if mode == "eco" else 0


def _int8_bytes(placed: Sequence[Placed], use: NpuUse) -> int:
    weights = sum(each.device_bytes for each in placed)
    return weights + min(use.domains, math.ceil(weights / DOMAIN_BYTES)) * _buffer_bytes(placed)


def _buffer_bytes(placed: Sequence[Placed]) -> int:
    """Layers of one shape in one domain share the buffers of their tokens and results."""
    return sum(sum(batches) * stack.token_bytes for stack, batches in {(each.stack, each.batches) for each in placed})


def _spread(placed: list[Placed], offloads: Sequence[Offload]) -> list[Placed]:
    """Each domain gets layers that follow one another, since a change of domain waits until the NPU is idle."""
    total, domains, before = sum(each.device_bytes for each in placed), {}, 0
    count = math.ceil(total / max(DOMAIN_BYTES // 2, DOMAIN_BYTES - _buffer_bytes(placed)))
    order = {offload: (_depth(offload), index) for index, offload in enumerate(offloads)}
    for each in sorted(placed, key=lambda each: order[each.offload]):
        domains[each.offload], before = before * count // total, before + each.device_bytes
    return [each._replace(domain=domains[each.offload]) for each in placed]


def _depth(offload: Offload) -> float:
    kind, _, rest = offload.weights[0].partition(".")
    return int(rest.partition(".")[0]) if kind == "blk" else -1 if offload.is_for_prompt else math.inf
