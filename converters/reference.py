"""Runs the model that is being converted on the CPU kernels, for its golden vectors and for what adapting it cost."""

import logging
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import get_args

from common.errors import UserError
from converters.targets.cpu.writer import CpuWriter
from converters.targets.writer import Job
from npu import golden
from npu.arrays import Floats
from npu.bundle.manifest import FileRecord, Manifest, Source, Table
from npu.bundle.reader import Bundle
from npu.cpu.executor import CpuExecutor
from npu.cpu.library import load_library
from npu.cpu.weights import WEIGHTS_FILE
from npu.executor import Batch, ExecutorOptions, KvType
from npu.targets import TARGETS

log = logging.getLogger(__name__)
SAMPLE_TOKENS = 128
LEAST_TOLERANCE = 5e-3
NOISE_ALLOWANCE = 4  # both the golden run and the checked one have rounding noise


def tables_of(job: Job) -> dict[str, Table]:
    return {
        name: Table(file=f"{name}.bin", tensor_type=tensor.type.name, width=tensor.shape[1])
        for name, tensor in job.weights.tables.items()
    }


def draft_bundle(job: Job, folder: Path) -> Bundle:
    """A folder with the `cpu` target's files, before it has a manifest."""
    files = {path.name: FileRecord(size=0, sha256="") for path in folder.iterdir() if path.is_file()}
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


class ReferenceRun:
    def __init__(self, job: Job, tokens: list[int]) -> None:
        """Uses the `cpu` weights in the job's folder, or writes some to its scratch."""
        self._job, self._tokens, folder = job, tokens, job.folder
        if not (folder / WEIGHTS_FILE).exists():
            folder = Path(tempfile.mkdtemp(dir=job.scratch))
            CpuWriter("Preparing a reference").write(replace(job, folder=folder))
            for table in tables_of(job).values():
                _share(job.folder / table.file, folder / table.file)
        self._bundle = draft_bundle(job, folder)
        self._exact = self._sample("f32")

    def distance_from(self, original: "ReferenceRun") -> float:
        return float(golden.kl_by_row(original._exact, self._exact).mean())

    def write_golden(self) -> dict[KvType, float]:
        """Returns the mean KL that a check allows for each KV type, from this model's own sensitivity to rounding."""
        advance = self._job.progress("Recording golden vectors", 1 + len(get_args(KvType)))
        executor = CpuExecutor(self._bundle, ExecutorOptions(context=len(self._tokens)))
        if not golden.record(self._job.folder / golden.FILE, executor, self._tokens):
            log.warning("the model's output is not finite, so the bundle has no golden vectors")
            return {}
        advance(1)
        noises: dict[KvType, float] = {}
        for kv in get_args(KvType):
            try:
                TARGETS["cpu"].check_kv(kv, self._job.spec)
            except UserError:
                continue
            finally:
                advance(1)
            noises[kv] = 0 if kv == "f32" else float(golden.kl_by_row(self._exact, self._sample(kv)).mean())
        return {kv: LEAST_TOLERANCE + NOISE_ALLOWANCE * max(noise, noises["f16"]) for kv, noise in noises.items()}

    def _sample(self, kv: KvType) -> Floats:
        tokens = self._tokens[:SAMPLE_TOKENS]
        return CpuExecutor(self._bundle, ExecutorOptions(context=len(tokens), kv=kv)).run(
            Batch(tokens, range(len(tokens)))
        )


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
