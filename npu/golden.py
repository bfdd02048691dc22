"""Golden vectors: logits that the CPU gave at conversion, for a device to repeat."""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from common.errors import UserError
from npu.arrays import Floats
from npu.bundle.reader import Bundle
from npu.executor import MAX_CONTEXT, Batch, Executor, KvType, feed
from npu.spec import ModelSpec

FILE = "golden.npz"
LEAST_DEPTH = 3072  # some accelerators go wrong only after thousands of tokens
LEAST_CPU_DEPTH = 768  # the kernels do nothing new once the windows are full
DEPTHS = 12
PROBES = 4  # at each check: the end of a run of tokens, then single ones
DEPTH_ALLOWANCE = 5  # a check has few probes, so its mean strays further than the whole's


@dataclass(frozen=True)
class DepthCheck:
    position: int  # tokens in the cache
    mean_kl: float
    top1_agreement: float

    @classmethod
    def compare(cls, position: int, expected: Floats, actual: Floats) -> "DepthCheck":
        agreement = np.mean(expected.argmax(-1) == actual.argmax(-1))
        return cls(position, float(kl_by_row(expected, actual).mean()), float(agreement))


@dataclass(frozen=True)
class Verdict:
    passed: bool
    mean_kl: float
    top1_agreement: float
    tolerance: float
    positions: list[DepthCheck]

    @property
    def failure(self) -> str:
        return f"fails the check (mean KL {self.mean_kl:.2g}, allowed {self.tolerance:.2g})"

    @classmethod
    def of(cls, checks: list[DepthCheck], tolerance: float) -> "Verdict":
        kls = np.array([check.mean_kl for check in checks])
        passed = kls.mean() <= tolerance and kls.max() <= DEPTH_ALLOWANCE * tolerance  # NaN fails
        agreement = np.mean([check.top1_agreement for check in checks])
        return cls(bool(passed), float(kls.mean()), float(agreement), tolerance, checks)


def kl_by_row(expected: Floats, actual: Floats) -> NDArray[np.float64]:
    divergences = np.empty(len(expected))
    p, q, weights = np.empty((3, expected.shape[-1]))  # used again, since fresh pages cost more than the arithmetic
    with np.errstate(all="ignore"):
        for row, (first, second) in enumerate(zip(expected, actual, strict=True)):
            np.subtract(first, first.max(), out=p, dtype=np.float64)
            np.subtract(second, second.max(), out=q, dtype=np.float64)
            total_q, total_p = (np.exp(each, out=weights).sum() for each in (q, p))
            p -= q
            p *= weights
            divergences[row] = p.sum() / total_p + np.log(total_q / total_p)
        return np.maximum(0, divergences)


def can_replay(bundle: Bundle, executor: Executor, kv: KvType) -> bool:
    return kv in bundle.manifest.golden_tolerances and executor.memory.context >= 2 * PROBES


def golden_depth(spec: ModelSpec, context: int, least: int = LEAST_DEPTH) -> int:
    return min(context, max(least, *(2 * least // DEPTHS + (window or 0) for window in spec.windows)))


def record(path: Path, executor: Executor, tokens: Sequence[int]) -> bool:
    """False, with nothing written, if the model's output is not finite."""
    # The first check is early, so that any context reaches one.
    stops = sorted({min(len(tokens), 2 * PROBES), *(len(tokens) * i // DEPTHS for i in range(1, DEPTHS + 1))} - {0})
    logits = np.concatenate([rows for _, rows in _probe(executor, tokens, stops)])
    if not np.isfinite(logits).all():
        return False
    gaps = np.maximum(logits - logits.max(-1, keepdims=True), np.finfo(np.float16).min).astype(np.float16)
    np.savez(path, tokens=np.array(tokens, np.int32), stops=np.array(stops, np.int32), logits=gaps)
    return True


def replay(bundle: Bundle, executor: Executor, kv: KvType, depth: int = MAX_CONTEXT) -> Verdict:
    """To that depth, or as deep as the executor's context allows."""
    if kv not in bundle.manifest.golden_tolerances:
        raise UserError(f"{bundle.folder} has no golden vectors; convert it again where edgellm has its kernels")
    try:
        with np.load(bundle.file(FILE)) as arrays:
            tokens, stops, logits = arrays["tokens"].tolist(), arrays["stops"].tolist(), arrays["logits"]
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise bundle.damaged(f"{FILE} cannot be read") from error
    reached = [stop for stop in stops if stop <= min(depth, executor.memory.context)]
    if not reached:
        raise UserError(f"a context of {executor.memory.context} is too short to check; raise --context")
    checks = []
    for stop, rows in _probe(executor, tokens, reached):
        expected, logits = logits[: len(rows)].astype(np.float32), logits[len(rows) :]
        checks.append(DepthCheck.compare(stop, expected, rows))
    return Verdict.of(checks, bundle.manifest.golden_tolerances[kv] + executor.rounding_kl)


def _probe(executor: Executor, tokens: Sequence[int], stops: list[int]) -> Iterator[tuple[int, Floats]]:
    executor.memory.reset()
    for start, stop in pairwise([0, *stops]):
        singles = max(start + 1, stop - PROBES + 1)
        rows = [
            *feed(executor, tokens[start:singles]),
            *(executor.run(Batch([token], [0])) for token in tokens[singles:stop]),
        ]
        yield stop, np.concatenate(rows)
    executor.memory.reset()
