"""Runs the model that is being converted on the kernels: for golden vectors, the shortlist, and what adapting cost."""

import logging
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np

from common.errors import UserError
from converters.parallel import in_parallel
from converters.shortlist import check_shortlist, write_coarse_head
from converters.tables import tables_of
from converters.targets.cpu.writer import CpuWriter
from converters.targets.writer import Conversion
from npu import golden
from npu.arrays import Floats
from npu.bundle.manifest import FileRecord, Manifest, ShortlistCheck, Source
from npu.bundle.reader import Bundle
from npu.cpu.executor import CpuExecutor
from npu.cpu.library import load_library
from npu.cpu.program import Program
from npu.cpu.shortlist import COARSE_FILES, coarse_bytes
from npu.cpu.weights import WEIGHTS_FILE
from npu.executor import Batch, ExecutorOptions, KvType
from npu.targets import TARGETS

log = logging.getLogger(__name__)
SAMPLE_TOKENS, COMPARED_ROWS = 128, 16
OBSERVED_TOKENS, OBSERVED_DRAFTS = 768, 3
UNHASHED = FileRecord(size=0, sha256="")
LEAST_TOLERANCE = 5e-3
NOISE_ALLOWANCE = 4  # both the golden run and the checked one have rounding noise


def unfinished_bundle(job: Conversion, folder: Path) -> Bundle:
    """A folder with the `cpu` target's files, before it has a manifest."""
    files = {path.name: UNHASHED for path in folder.iterdir() if path.is_file()}
    source = Source(name="", sha256="", tensor_types={})
    return Bundle(
        folder,
        Manifest(
            target="cpu",
            board="",
            context=job.context,
            source=source,
            spec=job.spec,
            tables=tables_of(job),
            files=files,
        ),
    )


class Observed(CpuExecutor):
    """It keeps its heads' inputs for the first tokens, so that one run serves the golden vectors and the shortlist."""

    def __init__(self, bundle: Bundle, context: int) -> None:
        super().__init__(bundle, ExecutorOptions(context=context + OBSERVED_DRAFTS))
        self._hidden: list[Floats] = []
        self._drafted: list[Floats] = []

    def run(self, batch: Batch) -> Floats:
        if self.memory.end >= OBSERVED_TOKENS:
            return super().run(batch)
        step = self._prepare(replace(batch, wanted=range(len(batch.tokens))))
        self._hidden.append(hidden := self._program.run_to_head(self._kernels, step))
        if batch.wanted and self.spec.drafter and self.spec.drafter.kind == "assistant":
            self._observe_drafts(batch.tokens[-1])
        return self._program.logits_of(self._kernels, hidden[list(batch.wanted)])

    def first_logits(self, count: int) -> Floats:
        return self._program.logits_of(self._kernels, np.concatenate(self._hidden)[:count])

    def write_coarse_heads(self) -> None:
        """The first token's hidden state is like no other, and is left out."""
        hidden = np.concatenate(self._hidden)[1:]
        self._write_coarse_head("output", self._program, hidden[: len(hidden) * 2 // 3])
        if self.drafter and self._drafted:
            self._write_coarse_head("drafter.output", self.drafter.program, np.concatenate(self._drafted))

    def check_shortlist(self) -> ShortlistCheck | None:
        hidden = np.concatenate(self._hidden)[1:]
        self._program.open_shortlist()
        if not self._program.shortlist:
            return None
        return check_shortlist(self._program, self._kernels, hidden[len(hidden) * 2 // 3 :])[0]

    def _write_coarse_head(self, name: str, program: Program, hidden: Floats) -> None:
        head, file = program.head, COARSE_FILES[name]
        if (
            coarse_bytes(head.rows, head.columns)
            and self.spec.logit_scale > 0
            and len(hidden)
            and np.isfinite(hidden).all()
        ):
            write_coarse_head(self._bundle.folder / file, self._kernels, head, hidden)
            self._bundle.manifest.files[file] = UNHASHED

    def _observe_drafts(self, token: int) -> None:
        assert self.drafter
        head_input, stop = self.drafter.program.head_input, len(self._drafted) + OBSERVED_DRAFTS

        def choose(logits: Floats) -> int | None:
            self._drafted.append(head_input.copy())
            return int(logits.argmax()) if len(self._drafted) < stop else None

        self.drafter.draft(token, choose)


class ReferenceRun:
    def __init__(self, job: Conversion, tokens: list[int]) -> None:
        """Uses the `cpu` weights in the job's folder, or writes some to its scratch."""
        self._job, self._tokens = job, tokens
        has_own = (job.folder / WEIGHTS_FILE).exists()
        self._bundle = unfinished_bundle(job, job.folder) if has_own else _scratch_bundle(job)
        self._advance = job.progress("Recording golden vectors", 1 + len(get_args(KvType)))
        self._exact = self._sample(self._bundle, "f32")
        self._observed = Observed(self._bundle, len(tokens))

    def cost_of_adapting(self) -> float | None:
        """The mean KL between the file's weights and the device's, if they differ."""
        if self._job.device_weights is None:
            return None
        adapted = _scratch_bundle(replace(self._job, weights=self._job.device_weights))
        return self._distance(self._exact, self._sample(adapted, "f32"))

    def write_golden(self) -> dict[KvType, float]:
        """Returns the mean KL that a check allows for each KV type, from this model's own sensitivity to rounding."""
        if not golden.record(self._job.folder / golden.FILE, self._observed, self._tokens):
            log.warning("the model's output is not finite, so the bundle has no golden vectors")
            return {}
        self._advance(1)
        noises: dict[KvType, float] = {}
        for kv in get_args(KvType):
            try:
                TARGETS["cpu"].check_kv(kv, self._job.spec)
            except UserError:
                continue
            finally:
                self._advance(1)
            if kv == "f16":
                noises[kv] = self._distance(self._exact, self._observed.first_logits(len(self._exact)))
            else:
                noises[kv] = 0 if kv == "f32" else self._distance(self._exact, self._sample(self._bundle, kv))
        return {kv: LEAST_TOLERANCE + NOISE_ALLOWANCE * max(noise, noises["f16"]) for kv, noise in noises.items()}

    def write_shortlist(self) -> ShortlistCheck | None:
        """After `write_golden`. None if the bundle's own weights are not the kernels', or its head can have none."""
        if self._bundle.folder != self._job.folder:
            return None
        advance = self._job.progress("Fitting the shortlist", 2)
        self._observed.write_coarse_heads()
        advance(1)
        check = self._observed.check_shortlist()
        advance(1)
        return check

    def _sample(self, bundle: Bundle, kv: KvType) -> Floats:
        tokens = self._tokens[:SAMPLE_TOKENS]
        executor = CpuExecutor(bundle, ExecutorOptions(context=len(tokens), kv=kv))
        return executor.run(Batch(tokens, range(len(tokens))))

    @staticmethod
    def _distance(expected: Floats, actual: Floats) -> float:
        parts = (slice(at, at + COMPARED_ROWS) for at in range(0, len(expected), COMPARED_ROWS))
        return float(
            np.concatenate(list(in_parallel(lambda at: golden.kl_by_row(expected[at], actual[at]), parts))).mean()
        )


def _scratch_bundle(job: Conversion) -> Bundle:
    folder = Path(tempfile.mkdtemp(dir=job.scratch))
    CpuWriter("Preparing a reference").write(replace(job, folder=folder))
    for table in tables_of(job).values():
        _share(job.folder / table.file, folder / table.file)
    return unfinished_bundle(job, folder)


def has_kernels() -> bool:
    try:
        load_library()
    except UserError:
        return False
    return True


def _share(source: Path, destination: Path) -> None:
    try:
        destination.symlink_to(source)
    except OSError:  # not every file system has links
        shutil.copyfile(source, destination)
