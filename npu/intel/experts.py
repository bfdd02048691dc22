"""Runs one layer's experts on the kernels, between two parts of a graph. So no other device holds their weights."""

import numpy as np

from npu.arrays import Floats
from npu.cpu import abi
from npu.cpu.library import Kernels
from npu.cpu.lowering import Lowering


class HostExperts:
    def __init__(self, lowering: Lowering, kernels: Kernels) -> None:
        """`lowering` is the whole model's."""
        self._kernels = kernels
        found = [each for each in lowering.instructions if each.op.kind == abi.Kind.EXPERTS]
        layers = [index for index, layer in enumerate(lowering.spec.layers) if layer.experts]
        self._instructions = dict(zip(layers, found, strict=True))

    def run(self, layer: int, x: Floats, scores: Floats) -> Floats:
        x, scores, mixed = np.ascontiguousarray(x), np.ascontiguousarray(scores), np.empty(x.shape, np.float32)
        ops = (abi.Op * 1)(self._instructions[layer].op)  # a copy
        ops[0].a, ops[0].b, ops[0].out, ops[0].is_narrow = x.ctypes.data, scores.ctypes.data, mixed.ctypes.data, False
        self._kernels.run(ops, abi.KernelStep(tokens=len(x)))
        return mixed
