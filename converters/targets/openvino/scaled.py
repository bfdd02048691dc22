"""Values that keep clear of both ends of fp16, in which an NPU or a GPU computes.

Real residuals pass 65,504. So each node holds its value divided by a constant, which is chosen from the size that the
weights lead one to expect. A typical element is then near 1/4, with 2^18 to spare for outliers and 2^12 below.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from converters.targets.openvino.nodes import scalar
from npu.arrays import Floats
from npu.openvino.runtime import opset, ov

TYPICAL_STORED = 0.25


@dataclass(frozen=True)
class Scaled:
    node: ov.Node
    unit: float  # value = node * unit
    typical: float  # the value's expected root mean square

    def holding(self, node: ov.Node) -> "Scaled":
        return replace(self, node=node)

    def in_unit(self, unit: float) -> ov.Node:
        """Even a factor of 1 is a node: the NPU plugin compiles a layer only once if all have the same nodes."""
        return opset.multiply(self.node, scalar(self.unit / unit))


def unit_for(typical: float) -> float:
    return nearest_power(typical / TYPICAL_STORED)


def nearest_power(value: float) -> float:
    """Of two, since multiplying by one rounds nothing."""
    return float(2.0 ** round(math.log2(value))) if value > 0 else 1.0


def root_mean_square(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))
