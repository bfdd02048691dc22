"""The whole conversion: a GGUF file in, a bundle out."""

import errno
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from boards.profile import Board
from common.errors import UserError
from converters.architectures.registry import read_model
from converters.progress import Progress, no_progress
from converters.reading.model_file import open_model_file
from converters.reference import ReferenceRun, has_kernels, tables_of
from converters.sampling import read_sampling
from converters.targets.cpu.writer import CpuWriter
from converters.targets.selection import check_can_run, choose_target, writer_for
from converters.targets.writer import Job
from converters.vocabulary import read_chat_template, read_template_file, read_vocabulary
from npu.bundle.manifest import (
    MANIFEST_FILE,
    TEMPLATE_FILE,
    VOCABULARY_FILE,
    FileRecord,
    Manifest,
    Source,
    default_context,
)
from npu.bundle.staging import staged_bundle
from npu.golden import golden_depth
from npu.vocabulary import Vocabulary

TABLE_BATCH_ROWS = 4096
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)

# Tries the model's tokenizer and chat template, and returns some text's tokens for the golden vectors.
SampleText = Callable[[Vocabulary, str], list[int]]


def convert(
    source: Path,
    destination: Path,
    board: Board,
    target: str | None = None,
    context: int | None = None,
    progress: Progress = no_progress,
    sample_text: SampleText | None = None,
    template_file: Path | None = None,
    regroup: bool = False,
    graphs: bool = True,
    drafter: Path | None = None,
) -> Manifest:
    """Without `sample_text`, the bundle gets no golden vectors."""
    chosen = choose_target(target, board)
    writer = writer_for(chosen, graphs)
    writer.check_ready(board)
    model = open_model_file(source)
    if drafter and not writer.keeps_drafters:
        raise UserError(f"the {chosen.name} target runs no drafter; leave --drafter out, or use the cpu target")
    spec, weights = read_model(model, writer.keeps_drafters, open_model_file(drafter) if drafter else None)
    check_can_run(chosen, spec)
    vocabulary = read_vocabulary(model.metadata)
    if len(vocabulary.tokens) > spec.vocabulary_size:
        raise UserError(
            f"{source} has {len(vocabulary.tokens)} tokens for {spec.vocabulary_size} embeddings; get it again"
        )
    template = read_template_file(template_file) if template_file else read_chat_template(model.metadata)
    context = context or default_context(spec)
    sample = sample_text(vocabulary, template) if sample_text else []
    tokens = list(islice(cycle(sample), golden_depth(spec, context))) if has_kernels() else []
    needed = sum(tensor.data.nbytes for tensor in weights.tables.values()) + writer.disk_bytes(spec, weights)
    if tokens and not isinstance(writer, CpuWriter):
        needed += CpuWriter().disk_bytes(spec, weights)
    checkpoints = destination.resolve().with_name(f".{destination.resolve().name}.checkpoints")
    try:
        with staged_bundle(destination) as folder:
            if shutil.disk_usage(folder).free + sum(path.stat().st_size for path in checkpoints.glob("*")) < needed:
                raise OSError(errno.ENOSPC, "No space left on device")
            (folder / VOCABULARY_FILE).write_bytes(vocabulary.model_dump_json().encode())
            (folder / TEMPLATE_FILE).write_bytes(template.encode())
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                original = Job(spec, weights, board, context, folder, Path(scratch), checkpoints, progress, regroup)
                job = replace(original, weights=writer.adapt(original))
                writer.write(job)
                _write_tables(job)
                reference = ReferenceRun(job, tokens) if tokens else None
                tolerances = reference.write_golden() if reference else {}
                is_adapted = reference and tolerances and job.weights is not weights
                cost = reference.distance_from(ReferenceRun(original, tokens)) if reference and is_adapted else None
            manifest = Manifest(
                target=chosen.name,
                board=board.name,
                context=context,
                spec=spec,
                tables=tables_of(job),
                expert_bytes=sum(map(writer.stored_bytes, weights.expert_matrices)),
                offloads=writer.offloads(spec, weights),
                golden_tolerances=tolerances,
                sampling=read_sampling(model.metadata),
                requantisation_kl=cost,
                files=_record_files(folder, progress),
                source=Source(name=model.name, sha256=model.sha256(), tensor_types=model.type_counts()),
            )
            (folder / MANIFEST_FILE).write_bytes(manifest.model_dump_json(indent=1).encode())
    except OSError as error:
        if error.errno not in DISK_ERRORS:
            raise
        raise UserError(
            f"cannot write {destination}: {error.strerror}; converting needs {needed / 1e6:,.0f} MB of free disk space"
        ) from error
    shutil.rmtree(checkpoints, ignore_errors=True)
    return manifest


def _write_tables(job: Job) -> None:
    advance = job.progress("Copying embeddings", sum(tensor.data.nbytes for tensor in job.weights.tables.values()))
    for name, table in tables_of(job).items():
        rows = job.weights.tables[name].data
        with (job.folder / table.file).open("wb") as file:
            for start in range(0, len(rows), TABLE_BATCH_ROWS):
                advance(file.write(rows[start : start + TABLE_BATCH_ROWS].data))


def _record_files(folder: Path, progress: Progress) -> dict[str, FileRecord]:
    paths = sorted(folder.iterdir())
    advance = progress("Hashing", sum(path.stat().st_size for path in paths))
    records = {}
    for path in paths:
        records[path.name] = FileRecord.of(path)
        advance(records[path.name].size)
    return records
