"""The whole conversion: a GGUF file in, a bundle out."""

import errno
import shutil
from collections.abc import Callable
from pathlib import Path

from boards.errors import UserError
from boards.profile import Board
from converters.architectures.registry import read_model
from converters.progress import Progress, no_progress
from converters.reading.header import Tensor
from converters.reading.model_file import open_model_file
from converters.targets.selection import check_can_run, choose_target, writer_for
from converters.vocabulary import read_chat_template, read_vocabulary
from npu.bundle.manifest import (
    MANIFEST_FILE,
    TEMPLATE_FILE,
    VOCABULARY_FILE,
    FileRecord,
    Manifest,
    Source,
    Table,
    default_context,
)
from npu.bundle.staging import staged_bundle
from npu.vocabulary import Vocabulary

TABLE_BATCH_ROWS = 4096
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def convert(
    source: Path,
    destination: Path,
    board: Board,
    target: str | None = None,
    context: int | None = None,
    progress: Progress = no_progress,
    check_text: Callable[[Vocabulary, str], None] = lambda vocabulary, template: None,
) -> Manifest:
    chosen = choose_target(target, board)
    writer = writer_for(chosen)
    model = open_model_file(source)
    spec, weights = read_model(model)
    check_can_run(chosen, spec)
    vocabulary = read_vocabulary(model.metadata)
    if len(vocabulary.tokens) > spec.vocabulary_size:
        raise UserError(
            f"{source} has {len(vocabulary.tokens)} tokens for {spec.vocabulary_size} embeddings; get it again"
        )
    template = read_chat_template(model.metadata)
    check_text(vocabulary, template)
    table_bytes = sum(tensor.data.nbytes for tensor in weights.tables.values())
    matrix_bytes = sum(len(matrix.rows) * matrix.tensor.data.shape[1] for matrix in weights.matrices.values())
    needed = table_bytes + writer.disk_bytes(weights)
    try:
        with staged_bundle(destination) as folder:
            if shutil.disk_usage(folder).free < needed:
                raise OSError(errno.ENOSPC, "No space left on device")
            (folder / VOCABULARY_FILE).write_bytes(vocabulary.model_dump_json().encode())
            (folder / TEMPLATE_FILE).write_bytes(template.encode())
            advance = progress("Converting", matrix_bytes + table_bytes)
            writer.write(spec, weights, folder, advance)
            tables = {name: _write_table(name, tensor, folder, advance) for name, tensor in weights.tables.items()}
            manifest = Manifest(
                target=chosen.name,
                board=board.name,
                context=context or default_context(spec),
                spec=spec,
                tables=tables,
                expert_bytes=sum(map(writer.stored_bytes, weights.expert_matrices)),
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
    return manifest


def _write_table(name: str, tensor: Tensor, folder: Path, advance: Callable[[int], None]) -> Table:
    table = Table(file=f"{name}.bin", tensor_type=tensor.type.name, width=tensor.shape[1])
    with (folder / table.file).open("wb") as file:
        for start in range(0, len(tensor.data), TABLE_BATCH_ROWS):
            advance(file.write(tensor.data[start : start + TABLE_BATCH_ROWS].data))
    return table


def _record_files(folder: Path, progress: Progress) -> dict[str, FileRecord]:
    paths = sorted(folder.iterdir())
    advance = progress("Hashing", sum(path.stat().st_size for path in paths))
    records = {}
    for path in paths:
        records[path.name] = FileRecord.of(path)
        advance(records[path.name].size)
    return records
