"""Writes and reads safetensors a piece at a time. The library holds a whole file in memory, more than once."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError

Array = NDArray[Any]
Parts = Sequence[Array]  # of one array, to be joined along the second axis

LENGTH_BYTES = 8
MAX_INDEX_BYTES = 16 << 20
DTYPES = {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in {"u": (1, 2, 4, 8), "i": (1, 2, 4, 8), "f": (2, 4, 8)}.items()
    for size in sizes
}


class DamagedArrays(ValueError):
    def __init__(self) -> None:
        super().__init__("its arrays are damaged")


class _Entry(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


_INDEX = TypeAdapter(dict[str, _Entry])


def pieces(arrays: Mapping[str, Parts]) -> Iterator[bytes]:
    """The file. No piece is larger than one head of one part."""
    ordered = sorted(arrays.items(), key=lambda item: -item[1][0].itemsize)  # so that each is aligned
    names, index, offset = {dtype: name for name, dtype in DTYPES.items()}, {}, 0
    for name, parts in ordered:
        shape, size = list(parts[0].shape), sum(part.nbytes for part in parts)
        if len(parts) > 1:
            shape[1] = sum(part.shape[1] for part in parts)
        index[name] = {"dtype": names[parts[0].dtype], "shape": shape, "data_offsets": [offset, offset + size]}
        offset += size
    text = json.dumps(index, separators=(",", ":")).encode()
    text += b" " * (-len(text) % LENGTH_BYTES)
    yield len(text).to_bytes(LENGTH_BYTES, "little") + text
    for _, parts in ordered:
        if parts[0].ndim < 2:
            yield parts[0].tobytes()
        else:
            yield from (part[head].tobytes() for head in range(len(parts[0])) for part in parts)


class ArrayFile:
    """Begins at the file's present position. Raises DamagedArrays for anything that the file does not hold."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        length = int.from_bytes(file.read(LENGTH_BYTES), "little")
        try:
            self._index = _INDEX.validate_json(file.read(min(length, MAX_INDEX_BYTES)))
        except ValidationError:
            raise DamagedArrays from None
        self._origin = file.tell()
        available = file.seek(0, os.SEEK_END) - self._origin
        for entry in self._index.values():
            (start, stop), dtype = entry.data_offsets, DTYPES.get(entry.dtype)
            if dtype is None or stop > available or stop - start != math.prod(entry.shape) * dtype.itemsize:
                raise DamagedArrays

    def outlines(self) -> dict[str, Array]:
        """Arrays of the same shapes and types, which take no memory."""
        return {
            name: np.broadcast_to(np.zeros((), DTYPES[entry.dtype]), entry.shape) for name, entry in self._index.items()
        }

    def read(self, name: str) -> Array:
        if not (entry := self._index.get(name)):
            raise DamagedArrays
        array = np.empty(entry.shape, DTYPES[entry.dtype])
        self._fill(array, entry.data_offsets[0])
        return array

    def read_between(self, name: str, start: int, stop: int) -> Array:
        """Of the second of three axes."""
        entry = self._index[name]
        heads, count, width = entry.shape
        array = np.empty((heads, stop - start, width), DTYPES[entry.dtype])
        for head in range(heads):
            self._fill(array[head], entry.data_offsets[0] + (head * count + start) * width * array.itemsize)
        return array

    def _fill(self, array: Array, offset: int) -> None:
        if os.preadv(self._file.fileno(), [array.reshape(-1).data], self._origin + offset) != array.nbytes:
            raise DamagedArrays
