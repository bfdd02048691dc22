"""Chooses where a bundle's graphs run, and hands them to the `cpu` executor."""

import functools
import logging
from collections.abc import Callable
from dataclasses import replace

from pydantic import ValidationError

from common.errors import UserError
from common.validation import describe_faults
from npu.bundle.reader import Bundle
from npu.cpu.executor import CpuExecutor
from npu.cpu.library import Kernels, instruction_sets
from npu.cpu.weights import MappedWeights
from npu.executor import ExecutorOptions
from npu.rknn.accelerator import GraphAccelerator
from npu.rknn.environment import TOOLKIT_VERSION
from npu.rknn.graphs import INDEX_FILE, DenseLayer, Graph, GraphIndex, Runner, scaled_rows
from npu.rknn.lite import LiteNpu
from npu.rknn.toolkit import Toolkit

log = logging.getLogger(__name__)
DEVICES = {"npu": "NPU", "simulator": "simulator", "cpu": "CPU"}
LEAST_FAST_TOKENS = 32  # an estimate of where a padded NPU call overtakes the big cores


def open_rknn(bundle: Bundle, options: ExecutorOptions) -> CpuExecutor:
    device = DEVICES.get((options.device or "NPU").lower())
    if device is None:
        raise UserError(f"the rknn target has no device {options.device!r}; choose from {', '.join(DEVICES.values())}")
    on_host = replace(options, device=None)
    if device == "CPU":
        return CpuExecutor(bundle, on_host)
    try:
        index = GraphIndex.model_validate_json(bundle.file(INDEX_FILE).read_bytes())
    except ValidationError as error:
        raise bundle.damaged(f"{INDEX_FILE}: {describe_faults(error)}") from error
    weights = MappedWeights(bundle)
    mode = options.mode or ("fast" if device == "NPU" else "eco")
    in_use = {offload.weights for offload in bundle.manifest.offloads if offload.is_used_in(mode)}
    layers = [layer for layer in index.layers if layer.weights in in_use]
    least_tokens = LEAST_FAST_TOKENS if mode == "fast" else 1
    if device == "NPU":
        npu = LiteNpu(index, options.sysfs_root)
        accelerator = GraphAccelerator(
            layers, weights, lambda _, graph: npu.load(bundle.file(graph.file)), least_tokens
        )
        versions = npu.versions
    else:
        log.warning(
            "the simulator cannot load compiled files, so it builds them again; that takes as long as converting"
        )
        accelerator = GraphAccelerator(layers, weights, _simulator(index, weights), least_tokens)
        versions = f"rknn-toolkit2 {TOOLKIT_VERSION}"
    executor = CpuExecutor(bundle, on_host, accelerator)
    executor.device, executor.driver = device, f"{versions}, mode {mode}"
    return executor


def _simulator(index: GraphIndex, weights: MappedWeights) -> Callable[[DenseLayer, Graph], Runner]:
    toolkit, kernels = Toolkit(index.chip), Kernels(instruction_sets()[0], [0], is_exact=True)

    def load(layer: DenseLayer, graph: Graph) -> Runner:
        toolkit.build(
            graph.file, scaled_rows(kernels, weights, layer.weights, layer.columns, graph.start, graph.stop)[0]
        )
        return functools.partial(toolkit.simulate, graph.file)

    return load
