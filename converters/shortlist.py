"""Makes an output head's coarse copy from some of the model's hidden states, and checks it on others."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from npu.arrays import Floats
from npu.bundle.manifest import ShortlistCheck
from npu.cpu import abi, shortlist
from npu.cpu.formats import BY_NUMBER
from npu.cpu.library import Kernels
from npu.cpu.program import Program
from npu.cpu.shortlist import DIRECTIONS, TILE_ROWS, Basis
from npu.executor import TopTokens

HIDDEN_DIRECTIONS = 12  # the others are the head's own largest
SAMPLED_TILES = 48
BATCH_TILES = 2048
CHECKED_TOP = 40  # as a request's default
CHECKED_AT_ONCE = 32  # positions
LEAST_SHARE = 0.01  # of the usual size, for a channel or direction that the sample hardly uses


def write_coarse_head(path: Path, kernels: Kernels, head: abi.TiledMatrix, hidden: Floats) -> None:
    tiles = -(-head.rows // TILE_ROWS)
    firsts = TILE_ROWS * np.unique(np.linspace(0, tiles - 1, SAMPLED_TILES).astype(int))
    rows = np.concatenate([kernels.dequantise(head, int(at), min(int(at) + TILE_ROWS, head.rows)) for at in firsts])
    basis = np.frombuffer(fit_basis(hidden, rows).to_bytes(), np.uint8)
    detail = shortlist.describe(head, basis.ctypes.data)
    with path.open("wb") as file:
        file.write(basis.data)
        for first in range(0, tiles, BATCH_TILES):
            out = np.empty((min(BATCH_TILES, tiles - first), shortlist.tile_bytes(head.columns)), np.uint8)
            kernels.coarsen(detail, first, out)
            file.write(out.data)


def fit_basis(hidden: Floats, rows: Floats) -> Basis:
    """An estimate's error is the product of both rests' sizes, which the directions and the balances make small."""
    mean = hidden.mean(axis=0)
    centred = hidden - mean
    of_hidden = _principal(centred, HIDDEN_DIRECTIONS)
    of_rows = _principal(rows - rows @ of_hidden.T @ of_hidden, DIRECTIONS - HIDDEN_DIRECTIONS)
    directions = np.linalg.qr(np.concatenate([of_hidden, of_rows]).T).Q.T
    hidden_rest, row_rest = (_sizes(each - each @ directions.T @ directions) for each in (centred, rows))
    balances = np.sqrt(hidden_rest / row_rest)
    signs = np.random.default_rng(0).choice([-1, 1], len(mean))  # which make the rotation a random one
    return Basis(mean, signs * balances / np.median(balances), _sizes(centred @ directions.T), directions)


def check_shortlist(
    program: Program, kernels: Kernels, hidden: Floats, counts: Sequence[int] = (CHECKED_TOP,)
) -> list[ShortlistCheck]:
    """Against the whole head, for each number of top tokens."""
    head, coarse = program.head, program.shortlist
    assert coarse
    totals = np.zeros((len(counts), 3))  # misses, recall and bytes
    for start in range(0, len(hidden), step := min(CHECKED_AT_ONCE, len(program.hidden))):
        states = hidden[start : start + step]
        wholes = program.logits_of(kernels, states)
        for total, count in zip(totals, counts, strict=True):
            read_before = coarse.exact_bytes_read
            for whole, some in zip(wholes, program.logits_of(kernels, states, TopTokens(count)), strict=True):
                total[:2] += some.max() != whole.max(), _recall(whole, some, count)
            total[2] += coarse.exact_bytes_read - read_before
    whole_bytes = BY_NUMBER[head.format].matrix_bytes(head.rows, head.columns)
    return [
        ShortlistCheck(
            positions=len(hidden),
            top_token_misses=int(misses),
            recall=recall / len(hidden),
            bytes_share=(shortlist.coarse_bytes(head.rows, head.columns) + read / len(hidden)) / whole_bytes,
        )
        for misses, recall, read in totals.tolist()
    ]


def _recall(whole: Floats, some: Floats, count: int) -> float:
    line = np.sort(some[some > -np.inf])[-count:].min(initial=np.inf)
    top = np.flatnonzero(whole >= line)  # it holds the true top, and is far quicker to sort than the whole
    top = top[np.argsort(-whole[top], kind="stable")[:count]]
    return np.count_nonzero(some[top] == whole[top]) / min(count, len(whole))


def _principal(samples: Floats, count: int) -> Floats:
    """Their largest directions, roughly, by subspace iteration. A full decomposition would take seconds on a board."""
    directions = np.random.default_rng(count).standard_normal((samples.shape[1], count), np.float32)
    for _ in range(6):
        directions = np.linalg.qr(samples.T @ (samples @ directions)).Q
    return directions.T


def _sizes(samples: Floats) -> Floats:
    sizes = np.sqrt(np.mean(samples**2, axis=0))
    return np.asarray(np.maximum(sizes, LEAST_SHARE * sizes.mean() or 1), np.float32)
