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
from converters.architectures.drafters import is_assistant
from converters.architectures.registry import read_model
from converters.draft_model import DraftFile
from converters.hashing import hash_all
from converters.progress import Progress, no_progress
from converters.reading.model_file import open_model_file
from converters.reading.weights import Weights
from converters.reference import ReferenceRun, has_kernels
from converters.sampling import read_sampling
from converters.sizing import coarse_heads_bytes
from converters.tables import tables_of, write_tables
from converters.targets.cpu.writer import CpuWriter
from converters.targets.selection import choose_target, writer_for
from converters.targets.writer import Conversion
from converters.vision.encoder import encoder_bytes, write_encoder
from converters.vision.projector import read_projector, with_sight
from converters.vision.rounding import is_quantised, rounded
from converters.vocabulary import read_chat_template, read_template_file, read_vocabulary
from npu.bundle.manifest import (
    MANIFEST_FILE,
    TEMPLATE_FILE,
    VOCABULARY_FILE,
    Manifest,
    default_context,
)
from npu.bundle.staging import staged_bundle
from npu.golden import LEAST_CPU_DEPTH, LEAST_DEPTH, golden_depth
from npu.targets import Target
from npu.vision.spec import PLACEHOLDERS
from npu.vocabulary import Vocabulary

DISK_COPIES = 2  # of the encoder, while it is converted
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
    mmproj: Path | None = None,
    keeps_mmproj_type: bool = False,
) -> Manifest:
    """Without `sample_text`, the bundle gets no golden vectors and no shortlist.

    `drafter` is Gemma 4's assistant, or a draft model. A projector's float matrices become Q8_0 if the model is
    quantised itself, unless `keeps_mmproj_type`.
    """
    chosen = choose_target(target, board)
    writer = writer_for(chosen, graphs)
    writer.check_ready(board)
    model = open_model_file(source)
    if drafter:
        check_runs_drafters(chosen)
    second = open_model_file(drafter) if drafter else None
    assistant, small = (second, None) if second and is_assistant(second) else (None, second)
    spec, weights = read_model(model, writer.keeps_drafters and not small, assistant)
    projector = read_projector(open_model_file(mmproj)) if mmproj else None
    spec = with_sight(spec, model, projector) if projector else spec
    vocabulary = read_vocabulary(model.metadata)
    if len(vocabulary.tokens) > spec.vocabulary_size:
        raise UserError(
            f"{source} has {len(vocabulary.tokens)} tokens for {spec.vocabulary_size} embeddings; get it again"
        )
    draft = DraftFile.read(small, vocabulary) if small else None
    if projector and (placeholder := PLACEHOLDERS[projector.spec.family]) not in vocabulary.tokens:
        raise UserError(f"{source} has no token {placeholder}, so {mmproj} is not its projector; give its own")
    template = read_template_file(template_file) if template_file else read_chat_template(model.metadata)
    context = context or default_context(spec)
    sample = sample_text(vocabulary, template) if sample_text else []
    depth = golden_depth(spec, context, LEAST_CPU_DEPTH if chosen.name == "cpu" else LEAST_DEPTH)
    tokens = list(islice(cycle(sample), depth)) if has_kernels() else []
    needed = _table_bytes(weights) + writer.disk_bytes(spec, weights) + coarse_heads_bytes(weights) * bool(tokens)
    if draft:
        needed += _table_bytes(draft.weights) + CpuWriter().disk_bytes(draft.spec, draft.weights)
    if tokens and not isinstance(writer, CpuWriter):
        needed += CpuWriter().disk_bytes(spec, weights)
    needed += DISK_COPIES * encoder_bytes(chosen, projector) if projector else 0
    checkpoints = destination.resolve().with_name(f".{destination.resolve().name}.checkpoints")
    try:
        with staged_bundle(destination) as folder:
            if shutil.disk_usage(folder).free + sum(path.stat().st_size for path in checkpoints.glob("*")) < needed:
                raise OSError(errno.ENOSPC, "No space left on device")
            (folder / VOCABULARY_FILE).write_bytes(vocabulary.model_dump_json().encode())
            (folder / TEMPLATE_FILE).write_bytes(template.encode())
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                job = Conversion(spec, weights, board, context, folder, Path(scratch), checkpoints, progress, regroup)
                job = replace(job, device_weights=writer.adapt(job))
                writer.write(job)
                write_tables(job)
                draft_model = draft.write(job, tokens) if draft else None
                reference = ReferenceRun(job, tokens) if tokens else None
                tolerances = reference.write_golden() if reference else {}
                cost = reference.cost_of_adapting() if reference and tolerances else None
                shortlist = reference.write_shortlist() if reference and tolerances else None
                if projector and is_quantised(weights) and not keeps_mmproj_type:
                    projector = rounded(projector, Path(scratch))
                vision = write_encoder(job, chosen, projector) if projector else None
            described, files = hash_all(model, folder, progress)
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
                shortlist=shortlist,
                draft_model=draft_model,
                vision=vision,
                files=files,
                source=described,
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


def check_runs_drafters(target: Target) -> None:
    if not writer_for(target).keeps_drafters:
        raise UserError(f"the {target.name} target runs no drafter; leave --drafter out, or use the cpu target")


def _table_bytes(weights: Weights) -> int:
    return sum(tensor.data.nbytes for tensor in weights.tables.values())
