"""A saved prefix: a line with the format's name and version, a SHA-256 of the rest, and then safetensors."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field
from safetensors import SafetensorError

from npu.arrays import Indices
from npu.cache.blocks import Checkpoint, KvBlock
from npu.cache.layers import NamedArrays, named_arrays
from npu.cache.memory import Memory
from npu.spec import Frozen

FIRST_LINE = b"edgellm prefix 1\n"
ANY_VERSION = re.compile(rb"edgellm prefix \d+\n")
DIGEST_BYTES = 32
MAX_INDEX_BYTES = 16 << 20


class ForeignPrefix(ValueError):
    """The file is sound, but of use only to another bundle, KV type or release."""


class Header(Frozen):
    bundle: str
    kv: str
    shared_length: int = Field(ge=0)  # the tokens that are system text and tools
    conversation: str | None
    snapshots: tuple[int, ...]  # the checkpoints' positions


@dataclass(frozen=True)
class SavedPrefix:
    header: Header
    tokens: Indices
    kv: KvBlock
    checkpoints: list[Checkpoint]


def encode(prefix: SavedPrefix) -> list[bytes]:
    header = np.frombuffer(prefix.header.model_dump_json().encode(), np.uint8)
    arrays: dict[str, NDArray[Any]] = {"header": header, "tokens": prefix.tokens}
    parts: list[KvBlock | Checkpoint] = [prefix.kv, *prefix.checkpoints]
    for index, part in enumerate(parts):
        arrays |= {f"{index}.{name}": array for name, array in named_arrays(part.layers).items()}
    body = safetensors.numpy.save(arrays)
    return [FIRST_LINE, hashlib.sha256(body).digest(), body]


def read_header(file: BinaryIO) -> Header:
    """Without reading the arrays, and so unchecked. Raises ValueError if it cannot be found."""
    file.seek(len(FIRST_LINE) + DIGEST_BYTES)
    try:
        index = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), MAX_INDEX_BYTES)))
        start, stop = index["header"]["data_offsets"]
        file.seek(start, 1)
        return Header.model_validate_json(file.read(min(stop - start, MAX_INDEX_BYTES)))
    except (KeyError, TypeError) as error:
        raise ValueError("its arrays are damaged") from error


def decode(data: bytes, bundle: str, kv: str, memory: Memory) -> SavedPrefix:
    """Raises ValueError with the cause, unless every array fits the memory."""
    if not data.startswith(FIRST_LINE):
        raise (ForeignPrefix if ANY_VERSION.match(data) else ValueError)("it is not a prefix in this version's format")
    body = data[len(FIRST_LINE) + DIGEST_BYTES :]
    if not data.startswith(hashlib.sha256(body).digest(), len(FIRST_LINE)):
        raise ValueError("it does not match its checksum")
    try:
        arrays = safetensors.numpy.load(body)
        header, tokens = Header.model_validate_json(arrays["header"].tobytes()), arrays["tokens"]
    except (SafetensorError, KeyError) as error:
        raise ValueError("its arrays are damaged") from error
    if (header.bundle, header.kv) != (bundle, kv):
        raise ForeignPrefix("it is for another bundle or KV type")
    if tokens.dtype != np.int64 or tokens.ndim != 1 or not all(0 < at <= len(tokens) for at in header.snapshots):
        raise ValueError("its tokens are damaged")

    def part(index: int) -> NamedArrays:
        return {name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(f"{index}.")}

    try:
        checkpoints = [memory.decode_checkpoint(part(index), stop) for index, stop in enumerate(header.snapshots, 1)]
        return SavedPrefix(header, tokens, memory.decode_block(part(0), len(tokens)), checkpoints)
    except (ValueError, KeyError) as error:
        raise ValueError("its arrays do not fit the model") from error
