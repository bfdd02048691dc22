"""Loads the compiled kernels, and owns their threads. ctypes releases the GIL for each call."""

import ctypes
import functools
import itertools
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from common.errors import UserError
from npu.arrays import Bytes, Floats
from npu.cpu import abi
from npu.cpu.formats import Format

PATH = Path(__file__).with_name("_kernels.abi3.so")
REMEDY = "install a C compiler (apt-get install gcc), then install edgellm again"


@functools.cache
def load_library() -> ctypes.CDLL:
    if not PATH.exists():
        raise UserError(f"edgellm was installed without the kernels of its cpu target; {REMEDY}")
    try:
        library = ctypes.CDLL(str(PATH))
    except OSError as error:
        raise UserError(f"the kernels of the cpu target do not load ({error}); {REMEDY}") from error
    if library.edgellm_abi() != abi.VERSION:
        raise UserError(f"the kernels of the cpu target are from another version; {REMEDY}")
    for name, (result, *arguments) in abi.FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def instruction_sets() -> list[str]:
    """Those that this processor runs, best first."""
    names = map(load_library().edgellm_isa_name, itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


class Kernels:
    def __init__(self, instruction_set: str, cores: Sequence[int], is_exact: bool) -> None:
        self._library = load_library()
        cpus = (ctypes.c_int32 * len(cores))(*cores)
        self.runtime = self._library.edgellm_open(instruction_sets().index(instruction_set), cpus, len(cpus), is_exact)
        if not self.runtime:
            raise UserError(f"cannot start {len(cores)} threads; lower --threads, or raise the limit on tasks")
        # At exit another thread may still be in a step, and the system frees everything anyway.
        weakref.finalize(self, self._library.edgellm_close, self.runtime).atexit = False

    def use_workers(self, count: int) -> int:
        return int(self._library.edgellm_use_workers(self.runtime, count))

    def run(self, ops: "ctypes.Array[abi.Op]", step: abi.KernelStep) -> None:
        if not self._library.edgellm_run(self.runtime, ops, len(ops), ctypes.byref(step)):
            raise MemoryError

    def dequantise(self, matrix: abi.TiledMatrix, first: int, stop: int) -> Floats:
        if not 0 <= first <= stop <= matrix.rows:
            raise ValueError(f"a matrix of {matrix.rows} rows has no rows {first} to {stop}")
        rows = np.empty((stop - first, matrix.columns), np.float32)
        self._library.edgellm_dequantise(self.runtime, ctypes.byref(matrix), first, stop, rows.ctypes)
        return rows

    def fold(self, rule: abi.DeltaRuleOp, records: int) -> None:
        self._library.edgellm_fold(self.runtime, ctypes.byref(rule), records)

    def coarsen(self, shortlist: abi.ShortlistOp, first: int, out: Bytes) -> None:
        """Fills each row of `out` with a tile of the head's coarse copy, from tile `first` on."""
        if not self._library.edgellm_coarsen(
            self.runtime, ctypes.byref(shortlist), first, first + len(out), out.ctypes
        ):
            raise MemoryError

    def encode(self, form: Format, vectors: Floats) -> Bytes:
        """Cache entries for the vectors along the last axis."""
        vectors, size = np.ascontiguousarray(vectors, np.float32), vectors.shape[-1]
        entries = np.empty((*vectors.shape[:-1], form.entry_bytes(size)), np.uint8)
        count = vectors.size // size
        self._library.edgellm_encode(self.runtime, form.number, size, count, vectors.ctypes, entries.ctypes)
        return entries

    def decode(self, form: Format, entries: Bytes, size: int) -> Floats:
        entries = np.ascontiguousarray(entries, np.uint8).reshape(*entries.shape[:-1], form.entry_bytes(size))
        vectors = np.empty((*entries.shape[:-1], size), np.float32)
        count = vectors.size // size
        self._library.edgellm_decode(self.runtime, form.number, size, count, entries.ctypes, vectors.ctypes)
        return vectors
