"""Runs the picture encoder on our own kernels. Its operations are large, so each is a call of its own."""

import ctypes
import mmap
import weakref
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from npu.arrays import Floats
from npu.bundle.reader import Bundle
from npu.cpu import abi
from npu.cpu.abi import Kind
from npu.cpu.executor import open_kernels
from npu.cpu.formats import FORMATS
from npu.cpu.library import Kernels
from npu.cpu.weights import MappedWeights
from npu.executor import ExecutorOptions
from npu.vision.encoder import Steps
from npu.vision.forward import Stage, stages
from npu.vision.inputs import Inputs
from npu.vision.spec import FILE_PREFIX

HUGE_PAGE = 2 << 20
QUANTISED = {form.number for form in FORMATS.values() if not form.is_float}


class CpuEncoder:
    def __init__(self, bundle: Bundle, options: ExecutorOptions) -> None:
        assert bundle.manifest.vision
        self.device = "CPU"
        self.driver: str | None = None
        self.rounding_error = 0.0
        self._stages: list[Stage[Floats]] = stages(bundle.manifest.vision.spec)
        self._kernels = open_kernels(options)
        self._weights = MappedWeights(bundle, FILE_PREFIX)

    def use_threads(self, count: int) -> None:
        self._kernels.use_workers(count)

    def graph_size(self, tokens: int) -> int | None:
        return None

    def encode(self, inputs: Inputs, graph_size: int | None) -> Steps[Floats]:
        ops, x = _Operations(self._kernels, self._weights, inputs), inputs.pixels
        for stage in self._stages:
            yield
            x = stage(ops, x)
        return x.copy()


class _Buffers:
    """Memory is used again as soon as nothing refers to its array, and goes back to the system with the view."""

    def __init__(self) -> None:
        self._free: defaultdict[int, list[mmap.mmap]] = defaultdict(list)

    def take(self, *shape: int) -> Floats:
        count = int(np.prod(shape))
        size = -(-4 * count // HUGE_PAGE) * HUGE_PAGE
        pages = self._free[size].pop() if self._free[size] else _fresh_pages(size)
        flat = np.frombuffer(pages, np.float32, count)  # every view of it keeps it alive
        weakref.finalize(flat, self._free[size].append, pages)
        return flat.reshape(shape)


def _fresh_pages(size: int) -> mmap.mmap:
    try:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError from error
    with suppress(OSError):  # a kernel without huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


class _Operations:
    """A value is [rows, size] or [rows, heads, size]. Every size is checked here, since the kernels check none."""

    def __init__(self, kernels: Kernels, weights: MappedWeights, inputs: Inputs) -> None:
        self._kernels, self._weights, self._inputs = kernels, weights, inputs
        self._buffers = _Buffers()
        self._is_quantised = False  # the last matrix was, and so attention over its results may round too

    def positions(self) -> Floats:
        return self._inputs.positions

    def linears(self, x: Floats, weights: Mapping[str, int]) -> list[Floats]:
        matrices = (abi.TiledMatrix * len(weights))(*(self._weights.matrix(name, x.shape[1]) for name in weights))
        if [matrix.rows for matrix in matrices] != list(weights.values()):
            raise self._weights.damaged("its encoder's weights do not have the sizes that the manifest states")
        self._is_quantised = matrices[-1].format in QUANTISED
        results = [self._buffers.take(len(x), rows) for rows in weights.values()]
        for matrix, result in zip(matrices, results, strict=True):
            matrix.out = result.ctypes.data
        self._run(Kind.LINEAR, x, detail=ctypes.addressof(matrices), number=len(weights))
        return results

    def rms_norm(self, x: Floats, weight: str | None, epsilon: float) -> Floats:
        return self._like(Kind.NORM, x, b=self._weights.vector(weight, x.shape[-1]) if weight else None, factor=epsilon)

    def layer_norm(self, x: Floats, weight: str, epsilon: float) -> Floats:
        gains, biases = self._gains_and_biases(x, weight)
        return self._like(Kind.LAYER_NORM, x, b=gains, c=biases, factor=epsilon)

    def affine(self, x: Floats, weight: str) -> Floats:
        vector = ctypes.c_float * x.shape[-1]
        gains, biases = (np.ctypeslib.as_array(vector.from_address(at)) for at in self._gains_and_biases(x, weight))
        return np.asarray(x * gains + biases, np.float32)

    def add(self, a: Floats, b: Floats) -> Floats:
        return self._like(Kind.ADD, a, b=_address(b, a.shape))

    def gelu(self, x: Floats, is_exact: bool) -> Floats:
        return self._like(Kind.GELU, x, number=is_exact)

    def gate(self, gate: Floats, x: Floats) -> Floats:
        return self._like(Kind.GATE, gate, b=_address(x, gate.shape), number=abi.ACTIVATIONS["gelu"])

    def clamp(self, x: Floats, least: float, most: float) -> Floats:
        bounds = np.array([least, most], np.float32)
        return self._like(Kind.CLAMP, x, b=bounds.ctypes.data)

    def split(self, x: Floats, heads: int, size: int) -> Floats:
        return x.reshape(len(x), heads, size)

    def rope(self, x: Floats) -> Floats:
        return self._like(Kind.ROPE, x, b=_address(self._inputs.cos_sin, (len(x), x.shape[2])), number=x.shape[2] // 2)

    def attend(self, queries: Floats, keys: Floats, values: Floats, scale: float) -> Floats:
        b, c = _address(keys, queries.shape), _address(values, queries.shape)
        return self._like(Kind.ATTEND_ALL, queries, b=b, c=c, factor=scale, number=self._is_quantised).reshape(
            len(queries), -1
        )

    def merge(self, x: Floats, count: int) -> Floats:
        return x.reshape(len(x) // count, -1)

    def pool(self, x: Floats, count: int) -> Floats:
        return np.asarray(x.reshape(-1, count, x.shape[1]).mean(axis=1), np.float32)

    def _gains_and_biases(self, x: Floats, weight: str) -> tuple[int, int]:
        return self._weights.vector(weight, x.shape[-1]), self._weights.vector(f"{weight}.bias", x.shape[-1])

    def _like(self, kind: Kind, x: Floats, **fields: Any) -> Floats:
        """An operation whose result has the shape of its first input."""
        result = self._buffers.take(*x.shape)
        self._run(kind, x, out=result.ctypes.data, **fields)
        return result

    def _run(self, kind: Kind, x: Floats, **fields: Any) -> None:
        op = abi.Op(a=_address(x, x.shape), kind=kind, parts=x[0].size // x.shape[-1], size=x.shape[-1], **fields)
        self._kernels.run((abi.Op * 1)(op), abi.KernelStep(tokens=len(x)))


def _address(array: Floats, shape: tuple[int, ...]) -> int:
    if array.shape != shape or array.dtype != np.float32 or not array.flags.c_contiguous:
        raise ValueError(f"the kernels need contiguous floats of shape {shape}, not {array.dtype} of {array.shape}")
    return array.ctypes.data
