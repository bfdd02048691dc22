"""A model's GGUF file, or all the parts of a split one, as one whole."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from common.errors import UserError
from converters.reading.header import GgufFile, Tensor, read_gguf
from converters.reading.metadata import Metadata
from converters.reading.ollama import to_llama_cpp_form
from npu.arrays import Bytes, Floats

PART_NAME = re.compile(r"(?P<stem>.*)-(?P<part>\d{5})-of-(?P<count>\d{5})\.gguf")


@dataclass(frozen=True)
class ModelFile:
    paths: list[Path]
    metadata: Metadata
    tensors: dict[str, Tensor]
    is_header_only: bool = False  # every vector then reads as ones

    @property
    def name(self) -> str:
        return self.metadata.get("general.name", str, self.paths[0].stem)

    def tensor(self, name: str, shape: tuple[int, ...]) -> Tensor:
        if name not in self.tensors:
            raise UserError(f"{self.paths[0]} lacks the tensor {name}; get a complete copy of the model")
        tensor = self.tensors[name]
        if _squeezed(tensor.shape) != _squeezed(shape):
            raise UserError(
                f"tensor {name} has shape {tensor.shape}, but the metadata implies {shape}; get a sound copy"
            )
        decode(tensor, tensor.data[:1].copy())  # refuses an unreadable type before any work is done
        return tensor

    def vector(self, name: str, size: int) -> Floats:
        return self.floats(name, (size,))

    def floats(self, name: str, shape: tuple[int, ...]) -> Floats:
        tensor = self.tensor(name, shape)
        return np.ones(shape, np.float32) if self.is_header_only else decode(tensor, tensor.data).reshape(shape)

    def type_counts(self) -> dict[str, int]:
        return dict(Counter(tensor.type.name for tensor in self.tensors.values()).most_common())

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for path in self.paths:
            with path.open("rb") as file:
                while block := file.read(1 << 22):
                    digest.update(block)
        return digest.hexdigest()


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Converters differ on axes of length 1, as in a matrix of one row."""
    return *(side for side in shape[:-1] if side != 1), *shape[-1:]


def decode(tensor: Tensor, rows: Bytes) -> Floats:
    """Some of a tensor's rows, as float32."""
    try:
        with np.errstate(all="ignore"):
            values: Floats = gguf.dequantize(rows, tensor.type)
    except NotImplementedError:
        raise UserError(f"tensor {tensor.name} has type {tensor.type.name}; use another quantisation") from None
    require_finite(tensor, values)
    return values


def require_finite(tensor: Tensor, values: np.typing.ArrayLike) -> None:
    if not np.isfinite(values).all():
        raise UserError(f"tensor {tensor.name} holds NaN or values out of range; get a sound copy of the model")


def open_model_file(path: Path, is_header_only: bool = False) -> ModelFile:
    """Any part of a split file opens them all."""
    given = read_gguf(path, is_header_only)
    count = Metadata(given.metadata).count("split.count", 1, least=0, most=99_999)
    parts = _all_parts(given, count, is_header_only) if count > 1 else [given]
    tensors: dict[str, Tensor] = {}
    for part in parts:
        for tensor in part.tensors:
            if tensors.setdefault(tensor.name, tensor) is not tensor:
                raise UserError(f"{part.path} repeats the tensor {tensor.name!r:.80}; get a sound copy of the model")
    to_llama_cpp_form(parts[0].metadata, tensors)
    return ModelFile([part.path for part in parts], Metadata(parts[0].metadata), tensors, is_header_only)


def _all_parts(given: GgufFile, count: int, is_header_only: bool) -> list[GgufFile]:
    named = PART_NAME.fullmatch(given.path.name)
    if not named:
        raise UserError(f"{given.path} is one of {count} parts; name them NAME-00001-of-{count:05}.gguf and so on")
    parts = []
    for index in range(count):
        path = given.path.with_name(f"{named['stem']}-{index + 1:05}-of-{count:05}.gguf")
        if not path.exists():
            raise UserError(f"part {index + 1} of {count} is missing: put {path.name} beside the others")
        parts.append(given if path == given.path else read_gguf(path, is_header_only))
        if parts[-1].metadata.get("split.no") != index:
            raise UserError(f"{path} is not part {index + 1} of this model; download it again")
    return parts
