"""What the host works out for each view, on every target: the patches, their position embeddings and their angles."""

from typing import NamedTuple

import numpy as np

from npu.arrays import Bytes, Floats
from npu.bundle.reader import Bundle
from npu.vision.spec import POSITIONS_FILE, EncoderSpec, Grid


class Inputs(NamedTuple):
    """Each has a row for each patch: token by token, and within a token row by row."""

    pixels: Floats  # [colour, row, column]
    positions: Floats
    cos_sin: Floats  # of RoPE: a cosine for each pair of a head, then a sine. Empty without RoPE


def open_positions(bundle: Bundle, spec: EncoderSpec) -> Floats:
    try:
        table: Floats = np.load(bundle.file(POSITIONS_FILE), mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise bundle.damaged(f"{POSITIONS_FILE} cannot be read") from error
    if table.shape != spec.position_shape or table.dtype != np.float32:
        raise bundle.damaged(f"{POSITIONS_FILE} is not the table that the manifest describes")
    return table


def grid_of(spec: EncoderSpec, pixels: Bytes) -> Grid:
    return Grid(pixels.shape[0] // spec.token_size, pixels.shape[1] // spec.token_size)


def inputs_for(spec: EncoderSpec, table: Floats, pixels: Bytes) -> Inputs:
    """`pixels` is [height, width, 3]. What fills no whole token is dropped."""
    grid, merge, size = grid_of(spec, pixels), spec.merge, spec.patch_size
    whole = pixels[: grid.rows * spec.token_size, : grid.columns * spec.token_size]
    blocks = whole.reshape(grid.rows, merge, size, grid.columns, merge, size, 3).transpose(0, 3, 1, 4, 6, 2, 5)
    patches = np.ascontiguousarray(blocks).reshape(-1, 3, size * size).astype(np.float32)
    mean, deviation = (np.array(colours, np.float32)[:, None] for colours in (spec.mean, spec.deviation))
    patches *= 1 / (255 * deviation)
    patches -= mean / deviation
    token_row, token_column, inner_row, inner_column = np.indices((*grid, merge, merge)).reshape(4, -1)
    rows, columns = token_row * merge + inner_row, token_column * merge + inner_column
    if spec.positions == "axes":
        positions = table[0][columns] + table[1][rows]
    else:
        stretched = _stretched(_stretched(table, grid.rows * merge).swapaxes(0, 1), grid.columns * merge)
        positions = stretched[columns, rows]
    layers, frequencies = spec.layers, np.empty(0)
    if layers and layers.rope_base:
        frequencies = layers.rope_base ** (-np.arange(0, layers.head_size, 4) / layers.head_size)
    angles = np.hstack([np.outer(rows, frequencies), np.outer(columns, frequencies)])
    cos_sin = np.hstack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    return Inputs(patches.reshape(len(patches), -1), np.ascontiguousarray(positions), cos_sin)


def _stretched(table: Floats, count: int) -> Floats:
    """Linearly along the first axis, with both ends aligned."""
    if count == len(table):
        return table
    places = np.linspace(0, len(table) - 1, count)
    below = places.astype(int)
    shares = (places - below).astype(np.float32)[:, None, None]
    lower = table[below]
    result: Floats = lower + shares * (table[np.minimum(below + 1, len(table) - 1)] - lower)
    return result
