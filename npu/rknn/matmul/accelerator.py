"""Runs a bundle's offloaded layers as int8 matmuls, on the NPU's cores that pass their check."""

import contextlib
import ctypes
import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from common.errors import DeviceError
from npu.cpu.abi import TiledMatrix
from npu.cpu.accelerator import Hook, address_of
from npu.cpu.formats import FORMATS
from npu.cpu.library import Kernels
from npu.cpu.weights import MappedWeights
from npu.executor import Mode
from npu.rknn import system
from npu.rknn.matmul import abi
from npu.rknn.matmul.layers import LayerLoader, ProjectionGroup
from npu.rknn.matmul.runtime import OutOfNpuMemory, Runtime, describe_status
from npu.rknn.placement import SMALL_BATCH, Placed
from npu.spec import ModelSpec
from npu.trace import trace

log = logging.getLogger(__name__)
LEAST_FAST_TOKENS = 16  # an estimate of where a small batch overtakes the big cores
ATTEMPTS = 3  # at one layer
MOST_REFUSALS = 8  # of layers in a row, after which the NPU is taken to be full


class MatmulAccelerator:
    """It keeps as many of the layers as the NPU and the open-file limit allow, and the CPU runs the others."""

    batch = abi.MAX_BATCH
    rounding_kl = 0.05  # a quarter of what Q4_0 costs a small model

    def __init__(
        self,
        library: Path,
        cores: Sequence[int],
        layers: list[ProjectionGroup],
        kernels: Kernels,
        mode: Mode,
        domains: int,
    ) -> None:
        """The layers come with the most useful first."""
        self._faults: list[str] = []
        allowed = self._within_descriptors(layers, len(cores))
        faults = {core: fault for core in cores if (fault := _try_core(library, kernels, allowed[0], core))}
        cores = [core for core in cores if core not in faults]
        if not cores:
            raise DeviceError(next(iter(faults.values())))
        self._faults += faults.values()
        self._runtime = Runtime(library)
        self._loader = LayerLoader(self._runtime, kernels, cores)
        self._domains: set[int] = set()
        try:
            self.hooks = self._hook_all(allowed, min(domains - 1, 1 + max(layer.domain for layer in layers)))
        except BaseException:
            self._runtime.close()  # at once: the next path needs the memory
            raise
        held = f"{len(self.hooks)} of {len(layers)} matmuls"
        self.fault = f"{'; '.join(self._faults)}; it holds {held} on cores {cores}" if self._faults else None
        if self.fault:
            log.warning("%s", self.fault)
        self.driver = (
            f"int8 matmul, librknnrt {system.runtime_version(library) or 'of unknown version'}, cores {cores}, "
            f"mode {mode}, {held} in domains {sorted(self._domains)}, {len(self._loader.verified)} shapes exact"
        )

    def explain_failure(self) -> str:
        statuses = enumerate(self._runtime.npu.statuses)
        return "; ".join(f"the NPU's core {core} gave {describe_status(status)}" for core, status in statuses if status)

    def _within_descriptors(self, layers: list[ProjectionGroup], cores: int) -> list[ProjectionGroup]:
        """The library crashes when it runs out of them."""
        limit = system.raise_descriptor_limit()
        needs = list(accumulate((layer.descriptors(cores) for layer in layers), initial=system.SPARE_DESCRIPTORS))[1:]
        allowed = [layer for layer, needed in zip(layers, needs, strict=True) if not 0 <= limit < needed]
        if len(allowed) < len(layers):
            self._faults.append(f"the open-file limit is {limit}; {system.more_descriptors(needs[-1])}")
        if not allowed:
            raise DeviceError(self._faults[0])
        return allowed

    def _hook_all(self, layers: list[ProjectionGroup], spare_domain: int) -> list[Hook]:
        hooks, refusals, cause = [], 0, ""
        for layer in layers:
            try:
                hooks.append(_retrying(self._hook, layer, spare_domain))
                refusals = 0
            except OutOfNpuMemory as error:
                refusals, cause = refusals + 1, cause or str(error)
                if refusals == MOST_REFUSALS:
                    break
        if not hooks:
            raise OutOfNpuMemory(cause)
        self._faults += [cause] if cause else []
        return hooks

    def _hook(self, layer: ProjectionGroup) -> Hook:
        loaded = ctypes.addressof(self._loader.load(layer))
        self._domains.add(layer.domain)
        return Hook(layer.matrices[0].tiles, address_of(abi.MULTIPLY), loaded, len(layer.matrices), layer.least_tokens)


def _retrying(hook: Callable[[ProjectionGroup], Hook], layer: ProjectionGroup, spare_domain: int) -> Hook:
    """A domain's addresses fragment until a reboot, and other programs share them, so the last try is in another."""
    for _ in range(ATTEMPTS - 1):
        with contextlib.suppress(OutOfNpuMemory):
            return hook(layer)
    return hook(layer._replace(domain=spare_domain))


def offloaded_layers(
    placed: Sequence[Placed], spec: ModelSpec, weights: MappedWeights, domains: int
) -> Iterator[ProjectionGroup]:
    shapes = trace(spec).matrices
    for offload, stack, batches, domain in placed:
        names, least, domain = offload.weights, 1 if 1 in batches else LEAST_FAST_TOKENS, min(domain, domains - 1)
        matrices = [weights.matrix(name, shapes[name].columns, stack.experts or 1) for name in names]
        if not stack.experts:
            yield ProjectionGroup(names[0], matrices, batches, least, domain)
        for expert in range(stack.experts):
            yield ProjectionGroup(
                f"{names[0]}.{expert}", [_of_expert(each, expert) for each in matrices], batches, least, domain
            )


def _of_expert(first: TiledMatrix, expert: int) -> TiledMatrix:
    form = next(form for form in FORMATS.values() if form.number == first.format)
    matrix = TiledMatrix.from_buffer_copy(first)
    matrix.tiles += expert * form.matrix_bytes(first.rows, first.columns)
    return matrix


def _try_core(library: Path, kernels: Kernels, layer: ProjectionGroup, core: int) -> str | None:
    """With some kernels and device trees, a core accepts work and then times out."""
    band = TiledMatrix.from_buffer_copy(layer.matrices[0])
    band.rows = min(band.rows, abi.BAND)
    runtime = Runtime(library)
    try:
        LayerLoader(runtime, kernels, [core]).load(layer._replace(matrices=[band], batches=(SMALL_BATCH,)))
    except OutOfNpuMemory:
        return None  # no fault of the core, whose every shape is still verified
    except DeviceError as error:
        return str(error)
    finally:
        runtime.close()
    return None
