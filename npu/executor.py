"""What every target's executor offers."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from npu.arrays import Flags, Floats, Indices
from npu.cache.memory import Memory
from npu.spec import ModelSpec

KvType = Literal["f32", "f16", "q8_0", "q4_0"]
HeadMode = Literal["auto", "full", "shortlist"]
Mode = Literal["fast", "eco"]  # an NPU only prefills, or also decodes
DEFAULT_CHUNK = 256
MAX_CHUNK = 8192
MAX_CONTEXT = 1 << 20
MAX_NPU_DOMAINS = 16


@dataclass(frozen=True)
class ExecutorOptions:
    context: int | None = None  # None: the bundle's
    chunk: int = DEFAULT_CHUNK
    kv: KvType = "f16"
    head: HeadMode = "auto"
    device: str | None = None  # None: the target's usual one
    cores: tuple[int, ...] = ()  # one for each worker; by default, all that the process may use
    mode: Mode | None = None  # None: the device's usual one
    npu_cores: tuple[int, ...] = ()  # by default, all
    npu_memory: int | None = None  # the bytes that a Rockchip NPU may add to the process's; None: no limit
    npu_domains: int = MAX_NPU_DOMAINS
    rknn_library: Path | None = None  # None: the board's own, after its checks
    cache_dir: Path | None = None  # for compiled models
    sysfs_root: Path = Path("/")

    @property
    def worker_cores(self) -> Sequence[int]:
        return self.cores or sorted(os.sched_getaffinity(0))


@dataclass(frozen=True)
class TopTokens:
    """Says that only the largest logits are needed. An executor may then give minus infinity for others."""

    count: int
    ignored: Sequence[Sequence[int]] = ()  # for each wanted row: tokens that will be lowered, and so do not count
    limit: int | None = None  # nor do those from this one on
    is_for_draft: bool = False  # a miss then costs only time


@dataclass(frozen=True, eq=False)
class Batch:
    """The input of one step."""

    tokens: Sequence[int]  # at most `memory.chunk`
    wanted: Sequence[int] = ()  # the rows that get logits
    allowed: Flags | None = None  # a grammar's mask: the other tokens' logits may then be anything
    tentative: int = 0  # how many of the last tokens may be taken back; see `Memory.max_tentative`
    rows: Mapping[int, Floats] = field(default_factory=dict)  # a picture's, in place of the embeddings from an index on
    rope_offsets: Indices | int = 0  # of the RoPE positions from the memory's: [3, tokens], or one for all
    bidirectional: Sequence[range] = ()  # in layers with a window, each of these tokens sees all of its range
    top: TopTokens | None = None

    def part(self, start: int, stop: int) -> "Batch":
        """The input of those tokens alone. It must not cut a bidirectional range."""
        rows = {
            max(0, at - start): each[max(0, start - at) : stop - at]
            for at, each in self.rows.items()
            if at < stop and start < at + len(each)
        }
        offsets = self.rope_offsets
        return Batch(
            self.tokens[start:stop],
            [row - start for row in self.wanted if start <= row < stop],
            rows=rows,
            rope_offsets=offsets if isinstance(offsets, int) else offsets[:, start:stop],
            bidirectional=[range(r.start - start, r.stop - start) for r in self.bidirectional if start <= r[0] < stop],
        )


Choose = Callable[[Floats], int | None]  # takes a drafter's logits, of which only the largest are sure to be there


class DraftHead(Protocol):
    """Runs the spec's drafter."""

    def draft(self, token: int, choose: Choose) -> None:
        """Shows `choose` the logits for what follows `token`, then for what follows each choice, until that is None.

        `token` is the next to be run, and the context needs room for it and the choices. The memory stays as it is.
        There is no draft unless the last step gave logits for the memory's last position.
        """


class Executor(Protocol):
    spec: ModelSpec
    memory: Memory
    device: str
    driver: str | None  # all that decides an accelerator's results; None for the CPU
    fault: str | None  # why it runs on less than was asked for: at the start, or since a failure in a step
    rounding_kl: float  # the mean KL that its own rounding may add in the golden check
    least_batch: int  # a prefill is efficient in multiples of this

    @property
    def drafter(self) -> DraftHead | None: ...

    def open_draft_model(self) -> "Executor | None":
        """An executor for the bundle's draft model, with the same workers."""

    def use_threads(self, count: int) -> int:
        """Lets the others rest, if it can, and returns how many will work."""

    def run(self, batch: Batch) -> Floats:
        """Appends the batch's tokens, and returns [wanted, vocabulary] logits."""


def feed(executor: Executor, tokens: Sequence[int], top: TopTokens | None = None) -> Iterator[Floats]:
    """Runs any number of tokens, yielding after each chunk. Only the last token gets logits."""
    for start in range(0, len(tokens), executor.memory.chunk):
        chunk = tokens[start : start + executor.memory.chunk]
        is_last = start + len(chunk) == len(tokens)
        yield executor.run(Batch(chunk, [len(chunk) - 1], top=top) if is_last else Batch(chunk))
