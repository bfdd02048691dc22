"""Each instruction set's shortlist against its whole head. `test_builds.py` runs this file on the other builds."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from converters.reading.header import Tensor
from converters.shortlist import write_coarse_head
from converters.targets.cpu.spans import take_apart
from converters.targets.cpu.tiles import float_tiles, quantised_tiles
from npu.cpu import abi, shortlist
from npu.cpu.abi import Kind
from npu.cpu.formats import FORMATS
from npu.cpu.library import instruction_sets
from tests.npu.cpu.test_kernels import kernels_of, random, run
from tests.support.models import random_blocks

pytestmark = pytest.mark.parametrize("isa", instruction_sets())
ROWS, COLUMNS, TOP = 4003, 128, 5


@pytest.mark.parametrize("kind", [Quant.Q4_0, Quant.F16], ids=lambda kind: kind.name)
def test_it_finds_the_top_logits_to_the_bit_and_reads_few_tiles(tmp_path, isa, kind):
    """The hidden states have a large mean and a few large channels, as real ones do."""
    kernels, form, data = (
        kernels_of(isa),
        FORMATS[kind.name],
        random_blocks(np.random.default_rng(0), (ROWS, COLUMNS), kind),
    )
    spans = None if form.is_float else take_apart(Tensor("head", kind, (ROWS, COLUMNS), data), data)
    tiles, bias = float_tiles(form, data) if form.is_float else quantised_tiles(form, spans, ROWS), random(ROWS)
    hidden = random(211, COLUMNS) * np.where(np.arange(COLUMNS) % 40, 1, 8).astype(np.float32) + 2
    sample, hidden, whole = hidden[11:], hidden[:11, None], np.empty((11, ROWS), np.float32)
    hidden[10, 0, 3] = np.nan
    head = abi.TiledMatrix(tiles.ctypes.data, bias.ctypes.data, whole.ctypes.data, form.number, ROWS, COLUMNS)
    run(kernels, Kind.LINEAR, hidden, out=whole, detail=head, number=1)
    write_coarse_head(tmp_path / "coarse", kernels, head, sample)
    coarse = np.fromfile(tmp_path / "coarse", np.uint8)
    assert len(coarse) == shortlist.coarse_bytes(ROWS, COLUMNS)

    ignored, starts = np.argsort(-whole[0])[:30].copy(), np.array([0] + [30] * 11)  # for the first row
    detail = shortlist.describe(head, coarse.ctypes.data)
    detail.ignored, detail.ignored_starts, detail.file = ignored.ctypes.data, starts.ctypes.data, -1
    detail.count, detail.limit, detail.margin, detail.logit_scale = TOP, ROWS, 4, 1
    some = run(kernels, Kind.SHORTLIST, hidden, out=np.empty_like(whole), detail=detail)
    assert np.isnan(some[10]).all() and detail.tiles_read < 10 * ROWS / form.tile_rows / 4
    for row in range(10):
        found, order = some[row] > -np.inf, np.argsort(-whole[row])
        assert np.array_equal(some[row, found], whole[row, found]) and found[order[: TOP + 30 * (row == 0)]].all()
    assert np.array_equal(run(kernels, Kind.SHORTLIST, hidden[:1], out=whole[:1].copy(), detail=detail), some[:1])

    runs = np.array([2, 3, 9, ROWS // shortlist.SEARCH_RUN])
    detail.searched, detail.searched_count = runs.ctypes.data, len(runs)
    is_searched = np.isin(np.arange(ROWS) // shortlist.SEARCH_RUN, runs)
    some = run(kernels, Kind.SHORTLIST, hidden[:3], out=whole[:3].copy(), detail=detail)
    assert (
        np.array_equal(some.max(axis=1), whole[:3, is_searched].max(axis=1)) and np.isinf(some[:, ~is_searched]).all()
    )
