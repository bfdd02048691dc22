"""A saved prefix: a line with the format's name and version, a SHA-256 of the rest, and then safetensors."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from io import BufferedReader

import numpy as np
from pydantic import Field

from edge.engine.prefix_cache.array_file import ArrayFile, Parts, pieces
from npu.arrays import Indices
from npu.cache.blocks import Checkpoint, KvBlock
from npu.cache.layers import NamedArrays, named_arrays
from npu.cache.memory import Memory
from npu.cache.storage import Rows
from npu.spec import Frozen

FIRST_LINE = b"edgellm prefix 1\n"
ANY_VERSION = re.compile(rb"edgellm prefix \d+\n")
DIGEST_BYTES = 32
MAX_LINE_BYTES = 64


class ForeignPrefix(ValueError):
    """The file is sound, but of use only to another bundle, KV type or release."""


class Header(Frozen):
    bundle: str
    kv: str
    shared_length: int = Field(ge=0)  # the tokens that are system text and tools
    conversation: str | None
    snapshots: tuple[int, ...]  # the checkpoints' positions


def encode(
    header: Header, tokens: Indices, blocks: Sequence[KvBlock], checkpoints: Sequence[Checkpoint]
) -> Iterator[bytes]:
    """In small pieces, straight from the cache's arrays. The blocks follow one another, from the first token."""
    arrays: dict[str, Parts] = {"header": [np.frombuffer(header.model_dump_json().encode(), np.uint8)]}
    arrays["tokens"] = [tokens]
    named = [named_arrays(block.layers) for block in blocks]
    arrays |= {f"0.{name}": [each[name] for each in named] for name in named[0]}
    for index, checkpoint in enumerate(checkpoints, 1):
        arrays |= {f"{index}.{name}": [array] for name, array in named_arrays(checkpoint.layers).items()}
    digest = hashlib.sha256()
    for piece in pieces(arrays):
        digest.update(piece)
    yield FIRST_LINE + digest.digest()
    yield from pieces(arrays)


def read_header(file: BufferedReader) -> Header:
    """Without reading the arrays, and so unchecked. Raises ValueError if it cannot be found."""
    file.seek(len(FIRST_LINE) + DIGEST_BYTES)
    return Header.model_validate_json(ArrayFile(file).read("header").tobytes())


class SavedPrefix:
    """An open file, from which each block and checkpoint is read only when it is wanted."""

    def __init__(self, file: BufferedReader, bundle: str, kv: str, memory: Memory) -> None:
        """Raises ValueError with the cause, unless every array fits the memory."""
        _verify(file)
        self._arrays, self._memory = ArrayFile(file), memory
        self.header = header = Header.model_validate_json(self._arrays.read("header").tobytes())
        if (header.bundle, header.kv) != (bundle, kv):
            raise ForeignPrefix("it is for another bundle or KV type")
        self.tokens = tokens = self._arrays.read("tokens")
        if tokens.dtype != np.int64 or tokens.ndim != 1 or not all(0 < at <= len(tokens) for at in header.snapshots):
            raise ValueError("its tokens are damaged")
        try:
            for index, stop in enumerate(header.snapshots, 1):
                memory.decode_checkpoint(self._outlines(index), stop)
            self._global_layers = list(memory.decode_block(self._outlines(0), len(tokens)).layers)
        except (ValueError, KeyError) as error:
            raise ValueError("its arrays do not fit the model") from error

    def block(self, start: int, stop: int) -> KvBlock:
        def rows(layer: int) -> Rows:
            return Rows(*(self._arrays.read_between(f"0.{layer}.{part}", start, stop) for part in Rows._fields))

        return KvBlock(stop, {layer: rows(layer) for layer in self._global_layers})

    def checkpoint(self, stop: int) -> Checkpoint:
        index = 1 + self.header.snapshots.index(stop)
        arrays = {name: self._arrays.read(f"{index}.{name}") for name in self._outlines(index)}
        return self._memory.decode_checkpoint(arrays, stop)

    def _outlines(self, index: int) -> NamedArrays:
        outlines = self._arrays.outlines().items()
        return {name.partition(".")[2]: array for name, array in outlines if name.startswith(f"{index}.")}


def _verify(file: BufferedReader) -> None:
    """Leaves the file at its arrays."""
    if (line := file.readline(MAX_LINE_BYTES)) != FIRST_LINE:
        raise (ForeignPrefix if ANY_VERSION.match(line) else ValueError)("it is not a prefix in this version's format")
    if file.read(DIGEST_BYTES) != hashlib.file_digest(file, "sha256").digest():
        raise ValueError("it does not match its checksum")
    file.seek(len(FIRST_LINE) + DIGEST_BYTES)
