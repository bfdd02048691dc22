"""Rotary angles, in float64 on the host, so that positions can rise without end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu.arrays import Floats, Indices
from npu.spec import Rope


def cos_sin(rope: Rope, positions: Indices, start: int) -> tuple[Floats, Floats]:
    """cos and sin, each [tokens, frequencies], for positions that are [tokens] or [3, tokens].

    `start` is the position of the cache's first token.
    """
    if positions.ndim == 1:
        angles = np.outer(positions, rope.frequencies)
    else:
        angles, positions = positions[list(rope.axes) or [0]].T * np.array(rope.frequencies), positions[0]
    magnitudes = np.full((len(positions), 1), rope.magnitude)
    if rope.growth:
        magnitudes[:, 0] *= 1 + rope.growth.rate * np.log1p((positions - start) // rope.growth.period)
    return (magnitudes * np.cos(angles)).astype(np.float32), (magnitudes * np.sin(angles)).astype(np.float32)


def cos_and_sin(rope: Rope, positions: Indices, start: int) -> tuple[Floats, Floats]:
    """Each [positions, rope.size]; both halves of a row are the same."""
    cos, sin = cos_sin(rope, positions, start)
    return np.hstack([cos, cos]), np.hstack([sin, sin])


def move_keys(keys: NDArray[Any], rope: Rope, distance: int) -> NDArray[Any]:
    """The keys as they would be `distance` positions later."""
    half = len(rope.frequencies)
    angles = distance * np.array(rope.frequencies)
    first, second = keys[..., :half], keys[..., half : 2 * half]
    moved = keys.copy()
    moved[..., :half] = first * np.cos(angles) - second * np.sin(angles)
    moved[..., half : 2 * half] = first * np.sin(angles) + second * np.cos(angles)
    return moved
