"""`manifest.json`: what a bundle holds."""

import hashlib
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from npu.spec import Frozen, ModelSpec

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
VOCABULARY_FILE = "vocabulary.json"
TEMPLATE_FILE = "chat_template.jinja"
DEFAULT_CONTEXT = 8192

FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class FileRecord(Frozen):
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "FileRecord":
        with path.open("rb") as file:
            return cls(size=path.stat().st_size, sha256=hashlib.file_digest(file, "sha256").hexdigest())


class Table(Frozen):
    """An embedding table, in the GGUF's own blocks, row after row."""

    file: FileName
    tensor_type: str
    width: PositiveInt


class Source(Frozen):
    name: str
    sha256: str  # of all parts, in order
    tensor_types: dict[str, int]  # how many tensors have each type


class Manifest(Frozen):
    format_version: int = FORMAT_VERSION
    target: str
    board: str
    context: PositiveInt
    source: Source
    spec: ModelSpec
    tables: dict[str, Table]
    files: dict[FileName, FileRecord]
    expert_bytes: NonNegativeInt = 0  # of the target's weights


def default_context(spec: ModelSpec) -> int:
    return min(DEFAULT_CONTEXT, spec.trained_context)
