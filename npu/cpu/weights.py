"""A bundle's repacked weights: mapped, never copied, and checked against the file before the kernels see them."""

import mmap
from typing import Annotated

import numpy as np
from pydantic import Field, ValidationError

from common.validation import describe_faults
from npu.arrays import Bytes
from npu.bundle.reader import Bundle
from npu.cpu import abi
from npu.cpu.formats import FORMATS, FormatName
from npu.cpu.shortlist import COARSE_FILES, Shortlist, coarse_bytes
from npu.spec import Frozen

INDEX_FILE = "weights.json"
WEIGHTS_FILE = "weights.bin"
ALIGNMENT = 64

Size = Annotated[int, Field(gt=0, le=1 << 24)]
Offset = Annotated[int, Field(ge=0, multiple_of=ALIGNMENT)]


class StoredMatrix(Frozen):
    offset: Offset
    format: FormatName
    rows: Size
    columns: Size
    count: Size = 1  # experts, one after another


class StoredVector(Frozen):
    """Of float32."""

    offset: Offset
    size: Size


class WeightIndex(Frozen):
    matrices: dict[str, StoredMatrix]
    vectors: dict[str, StoredVector]  # a matrix's bias has its name and ".bias"


class MappedWeights:
    def __init__(self, bundle: Bundle, prefix: str = "") -> None:
        """`prefix` begins the names of both files."""
        self.damaged, self._bundle = bundle.damaged, bundle
        try:
            self._index = WeightIndex.model_validate_json(bundle.file(prefix + INDEX_FILE).read_bytes())
            with bundle.file(prefix + WEIGHTS_FILE).open("rb") as file:
                self._pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except ValidationError as error:
            raise self.damaged(f"{prefix}{INDEX_FILE}: {describe_faults(error)}") from error
        except ValueError as error:
            raise self.damaged(f"{prefix}{WEIGHTS_FILE} is empty") from error
        self._bytes = np.frombuffer(self._pages, np.uint8)
        self._base = self._bytes.ctypes.data
        self._coarse: dict[str, Bytes] = {}

    def release(self) -> None:
        """Gives back the pages that have been read. They come back from the file if they are read again."""
        self._pages.madvise(mmap.MADV_DONTNEED)

    def matrix(self, name: str, columns: int, count: int = 1) -> abi.TiledMatrix:
        stored = self._index.matrices.get(name)
        if not stored or (stored.columns, stored.count) != (columns, count) or columns % FORMATS[stored.format].span:
            raise self.damaged(f"it has no matrix {name} of {columns} columns")
        form, bias = FORMATS[stored.format], f"{name}.bias"
        return abi.TiledMatrix(
            tiles=self._address(name, stored.offset, count * form.matrix_bytes(stored.rows, columns)),
            bias=self.vector(bias, stored.rows) if bias in self._index.vectors else None,
            format=form.number,
            rows=stored.rows,
            columns=columns,
        )

    def vector(self, name: str, size: int) -> int:
        """Its address."""
        stored = self._index.vectors.get(name)
        if not stored or stored.size != size:
            raise self.damaged(f"it has no vector {name} of size {size}")
        return self._address(name, stored.offset, 4 * size)

    def shortlist(self, name: str, head: abi.TiledMatrix, scale: float, softcap: float) -> Shortlist | None:
        """Of the head with that name, if the bundle has a coarse copy."""
        if COARSE_FILES.get(name) not in self._bundle.manifest.files:
            return None
        path = self._bundle.file(COARSE_FILES[name])
        if not 0 < path.stat().st_size == coarse_bytes(head.rows, head.columns):
            raise self.damaged(f"{path.name} is not a copy of its output head")
        if name not in self._coarse:  # a drafter may share it
            self._coarse[name] = np.memmap(path, mode="r")
        place = self._bundle.file(WEIGHTS_FILE), head.tiles - self._base
        return Shortlist(self._coarse[name], head, place, scale, softcap)

    def _address(self, name: str, offset: int, size: int) -> int:
        if offset + size > len(self._bytes):
            raise self.damaged(f"{name} reaches past the end of {WEIGHTS_FILE}")
        return self._base + offset
