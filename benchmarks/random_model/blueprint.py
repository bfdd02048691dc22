"""A model's metadata and tensors, before any weight is drawn."""

from dataclasses import dataclass, field

import numpy as np
from gguf import GGMLQuantizationType as Quant
from numpy.typing import ArrayLike

from npu.arrays import Floats


@dataclass(frozen=True)
class RandomMatrix:
    shape: tuple[int, ...]
    type: Quant | None  # None: the recipe chooses
    published: Quant | None = None  # where the published Q4_K_M file departs from the recipe


@dataclass
class Blueprint:
    architecture: str
    keys: dict[str, int | float | list[int] | list[bool]]  # without the architecture's prefix
    tensors: dict[str, RandomMatrix | Floats] = field(default_factory=dict)

    def matrix(self, name: str, *shape: int, kind: Quant | None = None, published: Quant | None = None) -> None:
        self.tensors[f"{name}.weight"] = RandomMatrix(shape, kind, published)

    def vector(self, name: str, values: ArrayLike) -> None:
        self.tensors[name] = np.asarray(values, np.float32)

    def norms(self, prefix: str, size: int, *names: str, gain: float = 1.0) -> None:
        for name in names:
            self.vector(f"{prefix}{name}.weight", np.full(size, gain))

    def feed_forward(self, block: str, width: int, size: int) -> None:
        self.matrix(block + "ffn_gate", size, width)
        self.matrix(block + "ffn_up", size, width)
        self.matrix(block + "ffn_down", width, size)
