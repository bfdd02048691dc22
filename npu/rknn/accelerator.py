"""Runs dense layers through their fp16 graphs, on the NPU or in the simulator. It mirrors kernels/rockchip/graphs.c."""

import ctypes
import functools
import logging
from collections.abc import Callable, Sequence
from ctypes import POINTER, Structure, c_float, c_int, c_int32, c_void_p
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from common.errors import DeviceError
from npu.arrays import Floats
from npu.cpu.accelerator import Hook, address_of
from npu.cpu.weights import MappedWeights
from npu.rknn.graphs import PROMPT_TOKENS, DenseLayer, Graph, Runner
from npu.rknn.matmul.runtime import OutOfNpuMemory

log = logging.getLogger(__name__)
BAD_OUTPUT = "is not finite or has the wrong shape; run `edgellm check`"
Callback = ctypes.CFUNCTYPE(c_void_p, c_int, c_int)


class _Graph(Structure):
    _fields_ = (*((name, c_int32) for name in ("number", "start", "stop")), ("factor", c_float))


class _GraphLayer(Structure):
    _fields_ = (("run", Callback), ("input", c_void_p), ("graphs", POINTER(_Graph)), ("count", c_int32))


class _Loaded(NamedTuple):
    graph: Graph
    columns: int
    run: Runner


@dataclass
class _LastCall:
    file: str = ""
    output: Floats | None = None  # it must outlive the callback
    error: BaseException | None = None  # none can pass through C


class GraphAccelerator:
    """The layers come with the most useful first. It keeps those that load before the NPU is full."""

    batch = PROMPT_TOKENS
    driver = ""
    rounding_kl = 0.0
    fault: str | None = None

    def __init__(
        self,
        layers: Sequence[DenseLayer],
        weights: MappedWeights,
        load: Callable[[DenseLayer, Graph], Runner],
        least_tokens: int,
    ) -> None:
        stacks = [[weights.matrix(name, layer.columns) for name in layer.weights] for layer in layers]
        for layer, stack in zip(layers, stacks, strict=True):
            edges, rows = [0, *(graph.stop for graph in layer.graphs)], sum(matrix.rows for matrix in stack)
            is_rising = all(graph.start < graph.stop for graph in layer.graphs)
            if not is_rising or edges != [*(graph.start for graph in layer.graphs), rows]:
                raise weights.damaged(f"the graphs of {layer.weights[0]} do not cover its rows")
        inputs = np.zeros(PROMPT_TOKENS * max((layer.columns for layer in layers), default=0), np.float32)
        loaded: list[_Loaded] = []
        self._last = _LastCall()
        callback = Callback(functools.partial(_run_graph, loaded, inputs, self._last))
        self._layers: list[_GraphLayer] = []
        self.hooks: list[Hook] = []
        for layer, stack in zip(layers, stacks, strict=True):
            try:
                runners = [load(layer, graph) for graph in layer.graphs]
            except OutOfNpuMemory as error:
                if not self.hooks:
                    raise
                self.fault = f"the NPU holds {len(self.hooks)} of {len(layers)} matmuls: {error}"
                log.warning("%s", self.fault)
                break
            graphs = (_Graph * len(layer.graphs))()
            for index, (graph, run) in enumerate(zip(layer.graphs, runners, strict=True)):
                graphs[index] = _Graph(len(loaded), graph.start, graph.stop, graph.factor)
                loaded.append(_Loaded(graph, layer.columns, run))
            self._layers.append(_GraphLayer(callback, inputs.ctypes.data, graphs, len(graphs)))
            multiply, address = address_of("edgellm_graphs_multiply"), ctypes.addressof(self._layers[-1])
            self.hooks.append(Hook(stack[0].tiles, multiply, address, len(stack), least_tokens))

    def explain_failure(self) -> str:
        error = self._last.error
        if error and not isinstance(error, Exception):
            raise error  # an interrupt
        return str(error) or repr(error) if error else f"the output of {self._last.file} {BAD_OUTPUT}"


def _run_graph(loaded: list[_Loaded], inputs: Floats, last: _LastCall, number: int, tokens: int) -> int | None:
    try:
        graph, columns, run = loaded[number]
        last.file, product = graph.file, run(inputs[: tokens * columns].reshape(tokens, columns))
        if product.shape != (tokens, graph.stop - graph.start):
            raise DeviceError(f"the output of {graph.file} {BAD_OUTPUT}")
        last.output = np.ascontiguousarray(product.T, np.float32)  # as the NPU gives it, so nothing is copied
        return last.output.ctypes.data
    except BaseException as error:
        last.error = error.with_traceback(None)
        return None
