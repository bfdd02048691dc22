"""`manifest.json`: what a bundle holds."""

import hashlib
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from npu.bundle.sampling import SamplingDefaults
from npu.executor import KvType, Mode
from npu.spec import Frozen, ModelSpec
from npu.vision.spec import EncoderSpec

FORMAT_VERSION = 3
MANIFEST_FILE = "manifest.json"
VOCABULARY_FILE = "vocabulary.json"
TEMPLATE_FILE = "chat_template.jinja"
DRAFT_PREFIX = "draft."  # of the draft model's files
DEFAULT_CONTEXT = 8192
LEAST_CHECKED_POSITIONS, LEAST_RECALL, MOST_BYTES_SHARE = 200, 0.999, 0.75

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


class Offload(Frozen):
    """Projections of one value, which an accelerator holds beside the CPU's copy."""

    weights: tuple[str, ...]
    is_for_prompt: bool  # else only tokens whose logits are wanted reach it
    device_bytes: NonNegativeInt
    host_bytes: NonNegativeInt
    graph_bytes: NonNegativeInt = 0  # on the device, if a compiled graph runs it instead

    def is_used_in(self, mode: Mode) -> bool:
        return self.is_for_prompt or mode == "eco"


class ShortlistCheck(Frozen):
    """The shortlisted head against the whole one, on text that its coarse copy was not fitted to."""

    positions: NonNegativeInt
    top_token_misses: NonNegativeInt
    recall: float  # of the top 40
    bytes_share: float  # what finding those reads, of the whole head

    @property
    def is_safe(self) -> bool:
        return self.positions >= LEAST_CHECKED_POSITIONS and not self.top_token_misses and self.recall >= LEAST_RECALL

    @property
    def saves_time(self) -> bool:
        return self.bytes_share <= MOST_BYTES_SHARE


class DraftModelEntry(Frozen):
    """A small model with the same vocabulary, in the `cpu` target's files."""

    source: Source
    spec: ModelSpec
    tables: dict[str, Table]


class Vision(Frozen):
    """The picture encoder."""

    spec: EncoderSpec
    source: Source
    is_rounded: bool  # the projector's float matrices became Q8_0
    weight_bytes: NonNegativeInt
    golden_tolerance: float | None = None  # the relative error that a check allows; None without golden vectors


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
    offloads: tuple[Offload, ...] = ()
    golden_tolerances: dict[KvType, float] = Field(default_factory=dict)  # mean KL; empty without golden vectors
    sampling: SamplingDefaults = SamplingDefaults()
    vision: Vision | None = Field(default=None, exclude_if=lambda vision: vision is None)
    requantisation_kl: float | None = None  # what changing the weights for the device cost
    shortlist: ShortlistCheck | None = None  # None: the head has no coarse copy
    draft_model: DraftModelEntry | None = None


def default_context(spec: ModelSpec) -> int:
    return min(DEFAULT_CONTEXT, spec.trained_context)
