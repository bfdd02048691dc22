"""The engine's account of what an executor's memory holds, and a copy of both."""

from dataclasses import dataclass, field

from edge.vision.spans import Span
from npu.cache.blocks import Checkpoint, MemoryState

TOKEN_BYTES = 40  # an integer in a list


@dataclass
class Contents:
    tokens: list[int] = field(default_factory=list)
    conversation: str | None = None  # the named one that they belong to
    shared_length: int = 0  # the system text and tools, which any request may reuse
    first_moved: int | None = None  # from here on they are approximate, because some were moved after an edit
    prompt_checkpoint: Checkpoint | None = None  # a template may rewrite an answer that is too long to truncate
    spans: tuple[Span, ...] = ()  # the pictures of the prompt that is under way


@dataclass(frozen=True)
class SavedContext:
    contents: Contents
    state: MemoryState
    nbytes: int
