"""Runs a bundle's offloaded layers as int8 matmuls, on the NPU's cores that prove right."""

import ctypes
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from common.errors import DeviceError
from npu.bundle.manifest import Offload
from npu.cpu.abi import Matrix
from npu.cpu.accelerator import Hook, address_of
from npu.cpu.formats import FORMATS
from npu.cpu.library import Kernels
from npu.cpu.weights import MappedWeights
from npu.executor import Mode
from npu.rknn import system
from npu.rknn.matmul import abi
from npu.rknn.matmul.layers import Layer, LayerLoader
from npu.rknn.matmul.runtime import Runtime, describe_status
from npu.spec import ModelSpec
from npu.trace import trace

log = logging.getLogger(__name__)
SMALL_BATCH = 32
LEAST_FAST_TOKENS = 16  # an estimate of where a small batch overtakes the big cores
SPARE_DESCRIPTORS = 512  # for shared buffers, sockets and files


class MatmulAccelerator:
    batch = abi.MAX_BATCH
    rounding_kl = 0.05  # a quarter of what Q4_0 costs a small model

    def __init__(self, library: Path, cores: Sequence[int], layers: list[Layer], kernels: Kernels, mode: Mode) -> None:
        limit, needed = system.raise_descriptor_limit(), sum(layer.descriptors(len(cores)) for layer in layers)
        if 0 <= limit < needed + SPARE_DESCRIPTORS:  # the library crashes when it runs out
            raise DeviceError(f"the open-file limit is {limit}; {system.more_descriptors(needed + SPARE_DESCRIPTORS)}")
        faults = {core: fault for core in cores if layers and (fault := _try_core(library, kernels, layers[0], core))}
        cores = [core for core in cores if core not in faults]
        if not cores:
            raise DeviceError(next(iter(faults.values())))
        self.fault = "; ".join(faults.values()) or None
        if faults:
            log.warning("using only the NPU's cores %s, because %s", cores, self.fault)
        self._runtime = Runtime(library)
        self._loader = LayerLoader(self._runtime, kernels, cores)
        try:
            self.hooks = [self._hook(layer) for layer in layers]
        except BaseException:
            self._runtime.close()  # at once: the next path needs the memory
            raise
        self.driver = (
            f"int8 matmul, librknnrt {system.runtime_version(library) or 'of unknown version'}, cores {cores}, "
            f"mode {mode}, {len(self._loader.proven)} shapes exact"
        )

    def explain_failure(self) -> str:
        statuses = enumerate(self._runtime.npu.statuses)
        return "; ".join(f"the NPU's core {core} gave {describe_status(status)}" for core, status in statuses if status)

    def _hook(self, layer: Layer) -> Hook:
        loaded = ctypes.addressof(self._loader.load(layer))
        return Hook(layer.matrices[0].tiles, address_of(abi.MULTIPLY), loaded, len(layer.matrices), layer.least_tokens)


def offloaded_layers(
    spec: ModelSpec, offloads: Sequence[Offload], weights: MappedWeights, mode: Mode
) -> Iterator[Layer]:
    shapes = trace(spec).matrices
    for offload in offloads:
        names = offload.weights
        if not names or not all(name in shapes for name in names):
            raise weights.damaged(f"the model has no use for the offloaded {', '.join(names)}")
        _, columns, experts = shapes[names[0]]
        matrices = [weights.matrix(name, columns, experts or 1) for name in names]
        if experts:
            for expert in range(experts):
                own = [_of_expert(matrix, expert) for matrix in matrices]
                yield Layer(f"{names[0]}.{expert}", own, (SMALL_BATCH,), LEAST_FAST_TOKENS)
        elif mode == "fast":
            yield Layer(names[0], matrices, (SMALL_BATCH, abi.MAX_BATCH), LEAST_FAST_TOKENS)
        else:
            yield Layer(names[0], matrices, (1, SMALL_BATCH, abi.MAX_BATCH)[: 3 if offload.is_for_prompt else 2], 1)


def _of_expert(first: Matrix, expert: int) -> Matrix:
    form = next(form for form in FORMATS.values() if form.number == first.format)
    matrix = Matrix.from_buffer_copy(first)
    matrix.tiles += expert * form.matrix_bytes(first.rows, first.columns)
    return matrix


def _try_core(library: Path, kernels: Kernels, layer: Layer, core: int) -> str | None:
    """With some kernels and device trees, a core accepts work and then times out."""
    band = Matrix.from_buffer_copy(layer.matrices[0])
    band.rows = min(band.rows, abi.BAND)
    runtime = Runtime(library)
    try:
        LayerLoader(runtime, kernels, [core]).load(layer._replace(matrices=[band], batches=(SMALL_BATCH,)))
    except DeviceError as error:
        return str(error)
    finally:
        runtime.close()
    return None
