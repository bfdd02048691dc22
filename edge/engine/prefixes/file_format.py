"""A saved prefix: a line with the format's name and version, a SHA-256 of the rest, and then safetensors."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from npu.arrays import Indices
from npu.cache.blocks import KvBlock
from npu.cache.memory import Memory
from npu.cache.storage import Rows
from npu.spec import Frozen

FIRST_LINE = b"edgellm prefix 1\n"
DIGEST_BYTES = 32


class Header(Frozen):
    bundle: str
    kv: str
    shared_length: int  # the tokens that are system text and tools
    conversation: str | None
    snapshots: tuple[int, ...]  # where each was taken


@dataclass(frozen=True)
class SavedPrefix:
    header: Header
    tokens: Indices
    global_layers: KvBlock
    snapshots: list[KvBlock]


def encode(prefix: SavedPrefix) -> list[bytes]:
    header = np.frombuffer(prefix.header.model_dump_json().encode(), np.uint8)
    arrays: dict[str, NDArray[Any]] = {"header": header, "tokens": prefix.tokens}
    for index, block in enumerate([prefix.global_layers, *prefix.snapshots]):
        for layer, rows in block.layers.items():
            arrays |= {f"{index}.{layer}.{part}": np.ascontiguousarray(a) for part, a in rows._asdict().items()}
    body = safetensors.numpy.save(arrays)
    return [FIRST_LINE, hashlib.sha256(body).digest(), body]


def decode(data: bytes, bundle: str, kv: str, cache: Memory) -> SavedPrefix:
    """Raises ValueError with the cause, unless every array fits the cache."""
    if not data.startswith(FIRST_LINE):
        raise ValueError("it is not a prefix in this version's format")
    body = data[len(FIRST_LINE) + DIGEST_BYTES :]
    if not data.startswith(hashlib.sha256(body).digest(), len(FIRST_LINE)):
        raise ValueError("it does not match its checksum")
    try:
        arrays = safetensors.numpy.load(body)
        header, tokens = Header.model_validate_json(arrays["header"].tobytes()), arrays["tokens"]
        if (header.bundle, header.kv) != (bundle, kv):
            raise ValueError("it is for another bundle or KV type")
        if tokens.dtype != np.int64 or tokens.ndim != 1 or not all(0 < at <= len(tokens) for at in header.snapshots):
            raise ValueError("its tokens are damaged")
        blocks = []
        for index, stop in enumerate([len(tokens), *header.snapshots]):
            forms = (cache.snapshot_rings(cache.start) if index else cache.export_global(cache.end, cache.end)).layers
            layers = {layer: Rows(*(arrays[f"{index}.{layer}.{part}"] for part in Rows._fields)) for layer in forms}
            if not all(_fits(layers[layer], form, stop, is_whole=index == 0) for layer, form in forms.items()):
                raise ValueError("its arrays do not fit the model")
            blocks.append(KvBlock(stop, layers))
    except (SafetensorError, KeyError) as error:
        raise ValueError("its arrays are damaged") from error
    if not all(map(cache.can_restore, blocks[1:])):
        raise ValueError("its arrays do not fit the model")
    return SavedPrefix(header, tokens, blocks[0], blocks[1:])


def _fits(rows: Rows, form: Rows, stop: int, is_whole: bool) -> bool:
    keys, values = rows
    is_alike = (keys.shape, keys.dtype) == (values.shape, values.dtype) and keys.dtype == form.keys.dtype
    if not is_alike or keys.ndim != 3 or keys.shape[::2] != form.keys.shape[::2]:
        return False
    return bool(keys.shape[1] == stop if is_whole else keys.shape[1] <= stop)
