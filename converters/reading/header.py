"""Parses one GGUF file's header, trusting none of its counts. (The `gguf` package's reader is 50 times slower.)"""

import math
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValueType

from common.errors import UserError
from npu.arrays import Bytes

MAX_KEYS = 65_536
MAX_TENSORS = 65_536
MAX_ARRAY_ITEMS = 4_194_304  # over all the arrays of a file
MAX_STRING_BYTES = 64 << 20
MAX_DIMENSIONS = 4
MAX_SIDE = 1 << 24  # where no file size bounds a tensor
SCALARS = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}


class HeaderCutShort(UserError):
    """The file ends before its header does."""


@dataclass(frozen=True)
class Tensor:
    name: str
    type: GGMLQuantizationType
    shape: tuple[int, ...]  # NumPy order
    data: Bytes  # [rows, bytes per row], mapped


@dataclass(frozen=True)
class GgufFile:
    path: Path
    metadata: dict[str, Any]
    tensors: list[Tensor]


def read_gguf(path: Path, is_header_only: bool = False) -> GgufFile:
    """With `is_header_only` the file may end after its header, and every tensor reads as zeros."""
    if not path.is_file():
        raise UserError(f"{path} is not a file; give the path of a .gguf file, or hf:OWNER/REPO")
    with path.open("rb") as file:
        _check_magic(path, file.read(512))
        return _Parser(path, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), is_header_only).parse()


def _check_magic(path: Path, start: bytes) -> None:
    if start.startswith(b"GGUF"):
        return
    if not start:
        raise UserError(f"{path} is empty; download it again")
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the model; run `git lfs pull`")
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise UserError(f"{path} is an HTML page, not a GGUF file; download the file itself (a /resolve/ link)")
    raise UserError(f"{path} is not a GGUF file (it begins with {start[:8]!r}); give a .gguf file")


class _Parser:
    def __init__(self, path: Path, mapped: mmap.mmap, is_header_only: bool) -> None:
        self._is_header_only = is_header_only
        self._path = path
        self._mapped = mapped
        self._offset = 4
        self._items_left = MAX_ARRAY_ITEMS

    def parse(self) -> GgufFile:
        version = self._scalar("I")
        if version not in (2, 3):
            raise UserError(f"{self._path} has GGUF version {version}; use a little-endian file of version 2 or 3")
        tensor_count, key_count = self._count("tensors", MAX_TENSORS), self._count("metadata keys", MAX_KEYS)
        metadata = {}
        for _ in range(key_count):
            key = self._string()
            metadata[key] = self._value(self._scalar("I"))
        entries = [self._tensor_entry() for _ in range(tensor_count)]
        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1:
            raise self._damaged(f"its alignment is {alignment!r:.40}")
        data_start = -(-self._offset // alignment) * alignment
        tensors = [self._tensor(name, shape, kind, data_start + offset) for name, shape, kind, offset in entries]
        return GgufFile(self._path, metadata, tensors)

    def _take(self, size: int) -> bytes:
        start, self._offset = self._offset, self._offset + size
        if self._offset > len(self._mapped):
            raise HeaderCutShort(f"{self._path} is cut short inside its header; download it again")
        return self._mapped[start : self._offset]

    def _scalar(self, code: str) -> Any:
        return struct.unpack("<" + code, self._take(struct.calcsize(code)))[0]

    def _count(self, what: str, limit: int) -> int:
        count = int.from_bytes(self._take(8), "little")
        if count > limit:
            raise self._damaged(f"it claims {count} {what}, and the limit is {limit}")
        return count

    def _string(self) -> str:
        return self._take(self._count("bytes in a string", MAX_STRING_BYTES)).decode(errors="replace")

    def _value(self, kind: int) -> Any:
        if kind == GGUFValueType.STRING:
            return self._string()
        if kind != GGUFValueType.ARRAY:
            return self._scalar(self._code(kind))
        kind, count = self._scalar("I"), self._count("items in an array", self._items_left)
        self._items_left -= count
        if kind == GGUFValueType.STRING:
            return [self._string() for _ in range(count)]
        layout = struct.Struct(f"<{count}{self._code(kind)}")
        return list(layout.unpack(self._take(layout.size)))

    def _code(self, kind: Any) -> str:
        if kind not in SCALARS:
            raise self._damaged(f"a metadata value has the unknown or nested type {kind}")
        return SCALARS[kind]

    def _tensor_entry(self) -> tuple[str, tuple[int, ...], int, int]:
        name, dimensions = self._string(), self._scalar("I")
        if dimensions > MAX_DIMENSIONS:
            raise self._damaged(f"tensor {name!r:.80} claims {dimensions} dimensions")
        shape = tuple(reversed([self._scalar("Q") for _ in range(dimensions)])) or (1,)
        return name, shape, self._scalar("I"), self._scalar("Q")

    def _tensor(self, name: str, shape: tuple[int, ...], kind: int, start: int) -> Tensor:
        try:
            tensor_type = GGMLQuantizationType(kind)
        except ValueError:
            raise UserError(f"tensor {name!r:.80} has the unknown type {kind}; use another quantisation") from None
        block, block_bytes = GGML_QUANT_SIZES[tensor_type]
        if shape[-1] % block or 0 in shape:
            raise self._damaged(f"tensor {name!r:.80} of shape {shape} does not fill {tensor_type.name} blocks")
        rows, row_bytes = math.prod(shape[:-1]), shape[-1] // block * block_bytes
        if self._is_header_only:
            if max(rows, row_bytes) > MAX_SIDE:
                raise self._damaged(f"tensor {name!r:.80} claims the shape {shape}")
            return Tensor(name, tensor_type, shape, np.broadcast_to(np.uint8(0), (rows, row_bytes)))
        if (end := start + rows * row_bytes) > len(self._mapped):
            raise UserError(
                f"{self._path} is cut short: it has {len(self._mapped)} bytes, and tensor {name!r:.80} "
                f"ends at {end}; download it again"
            )
        data = np.frombuffer(self._mapped, np.uint8, rows * row_bytes, start).reshape(rows, row_bytes)
        return Tensor(name, tensor_type, shape, data)

    def _damaged(self, cause: str) -> UserError:
        return UserError(f"{self._path} is damaged: {cause}; download it again")
