"""Opens an `rknn` bundle on one of its paths: int8 matmuls, fp16 graphs, the graphs' simulator, or the CPU."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from pydantic import ValidationError

from boards.findings import refuse_faults
from boards.profile import find_board
from common.errors import DeviceError, DeviceMissing, UserError
from common.validation import describe_faults
from npu.bundle.manifest import Offload
from npu.bundle.reader import Bundle
from npu.cpu.accelerator import AcceleratedExecutor, Accelerator
from npu.cpu.executor import CpuExecutor
from npu.cpu.library import Kernels
from npu.cpu.weights import MappedWeights
from npu.executor import ExecutorOptions
from npu.rknn import system
from npu.rknn.accelerator import GraphAccelerator
from npu.rknn.environment import TOOLKIT_VERSION
from npu.rknn.graphs import INDEX_FILE, DenseLayer, Graph, GraphIndex, Runner, scaled_rows
from npu.rknn.lite import LiteNpu
from npu.rknn.matmul.accelerator import MatmulAccelerator, offloaded_layers
from npu.rknn.matmul.layers import ProjectionGroup
from npu.rknn.placement import place_graphs, place_int8
from npu.rknn.toolkit import Toolkit
from npu.sharing import NpuUse, check_offloads

log = logging.getLogger(__name__)
DEVICES = {name.lower(): name for name in ("NPU", "matmul", "graphs", "simulator", "CPU")}
LEAST_GRAPH_TOKENS = 32  # an estimate of where a padded call overtakes the big cores

Item = TypeVar("Item")


def open_rknn(bundle: Bundle, options: ExecutorOptions) -> CpuExecutor:
    """A board that lacks something is refused. An NPU that is there and fails leaves the work to the CPU.

    Here `NPU` is the first path that opens; npu/selection.py measures them first, and names one.
    """
    device = DEVICES.get((options.device or "NPU").lower())
    if device is None:
        raise UserError(f"the rknn target has no device {options.device!r}; choose from {', '.join(DEVICES.values())}")
    on_host = replace(options, device=None)
    if device == "CPU":
        return CpuExecutor(bundle, on_host)
    executor, errors = AcceleratedExecutor(bundle, on_host), []
    options = replace(options, mode=options.mode or ("eco" if device == "simulator" else "fast"))
    for path in ("matmul", "graphs") if device == "NPU" else (device,):
        try:
            executor.accelerate(device, functools.partial(_open_path, path, bundle, options))
            executor.path = path
            return executor
        except DeviceError as error:
            errors.append((str(error), isinstance(error, DeviceMissing)))
    if failures := [cause for cause, is_missing in errors if not is_missing]:
        executor.fall_back("; ".join(failures))
        return executor
    raise DeviceMissing("; also, ".join(dict.fromkeys(cause for cause, _ in errors)))


def matmul_accelerator(
    bundle: Bundle, options: ExecutorOptions, kernels: Kernels, layers: Callable[[], list[ProjectionGroup]]
) -> Accelerator:
    """`layers` is asked once the board has been found fit."""
    cores, library, use = _cores(bundle, options), options.rknn_library, _use(options)
    if library is None:
        refuse_faults(system.matmul_findings(options.sysfs_root, bundle.manifest.board))
        library = system.find_runtime(options.sysfs_root)
        assert library
    return MatmulAccelerator(library, cores, layers(), kernels, use.mode, use.domains)


def graph_loader(
    path: str, bundle: Bundle, options: ExecutorOptions, kernels: Kernels, weights: MappedWeights, index: GraphIndex
) -> tuple[Callable[[DenseLayer, Graph], Runner], Callable[[], str]]:
    """For the NPU or the simulator. The second tells its versions, once a graph is loaded."""
    if path == "graphs":
        npu = LiteNpu(index, options.sysfs_root, _cores(bundle, options))
        return lambda _, graph: npu.load(bundle.file(graph.file)), lambda: npu.versions
    toolkit = Toolkit(index.chip)
    log.warning("the simulator cannot load compiled files, so it builds them again; that takes as long as converting")

    def load(layer: DenseLayer, graph: Graph) -> Runner:
        rows, _ = scaled_rows(kernels, weights, layer.weights, layer.columns, graph.start, graph.stop)
        toolkit.build(graph.file, rows)
        return functools.partial(toolkit.simulate, graph.file)

    return load, lambda: f"rknn-toolkit2 {TOOLKIT_VERSION}"


def read_index(bundle: Bundle, prefix: str = "") -> GraphIndex:
    if prefix + INDEX_FILE not in bundle.manifest.files:
        raise DeviceMissing("the bundle has no graphs; for them, run `edgellm setup rknn` and convert it again")
    try:
        return GraphIndex.model_validate_json(bundle.file(prefix + INDEX_FILE).read_bytes())
    except ValidationError as error:
        raise bundle.damaged(f"{prefix}{INDEX_FILE}: {describe_faults(error)}") from error


def _open_path(
    path: str, bundle: Bundle, options: ExecutorOptions, kernels: Kernels, weights: MappedWeights
) -> Accelerator:
    spec, use = bundle.manifest.spec, _use(options)

    def int8_layers() -> list[ProjectionGroup]:
        placed = _require_some(place_int8(spec, _offloads(bundle), use))
        return list(offloaded_layers(placed, spec, weights, use.domains))

    if path == "matmul":
        return matmul_accelerator(bundle, options, kernels, int8_layers)
    index = read_index(bundle)
    load, versions = graph_loader(path, bundle, options, kernels, weights, index)
    by_weights, placed = {layer.weights: layer for layer in index.layers}, place_graphs(spec, _offloads(bundle), use)
    layers = _require_some([by_weights[offload.weights] for offload in placed if offload.weights in by_weights])
    accelerator = GraphAccelerator(layers, weights, load, LEAST_GRAPH_TOKENS if options.mode == "fast" else 1)
    accelerator.driver = f"{versions()}, mode {options.mode}"
    return accelerator


def _use(options: ExecutorOptions) -> NpuUse:
    return NpuUse(options.mode or "fast", options.device, options.npu_memory, options.npu_domains)


def _offloads(bundle: Bundle) -> tuple[Offload, ...]:
    check_offloads(bundle)
    return bundle.manifest.offloads


def _require_some(placed: list[Item]) -> list[Item]:
    if not placed:
        raise DeviceError('no memory is left for the NPU\'s copy of any layer; set `npu_mb`, or device = "CPU"')
    return placed


def _cores(bundle: Bundle, options: ExecutorOptions) -> Sequence[int]:
    board = find_board(bundle.manifest.board)
    present = range(board.npu_cores)
    if not set(options.npu_cores) <= set(present):
        raise UserError(f"`npu_cores` names a core that {board.name} lacks; choose from {list(present)}")
    return sorted(set(options.npu_cores)) or present
