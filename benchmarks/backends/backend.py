"""What a runtime offers to be measured."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Setup:
    gguf: Path
    bundle: Path
    threads: int
    context: int
    kv: str = "f16"
    device: str | None = None  # ours
    head: str = "auto"  # ours
    state_dir: Path | None = None  # for reuse: ours saves there, and llama.cpp keeps full caches for window layers


class Backend(Protocol):
    """Both return tokens a second, with the choice of the likeliest token included."""

    def prompt(self, count: int) -> float:
        """From an empty cache."""

    def decode(self, count: int, depth: int) -> float: ...


def random_tokens(count: int, vocabulary_size: int) -> list[int]:
    return np.random.default_rng(0).integers(0, vocabulary_size, count).tolist()
