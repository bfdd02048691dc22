"""The hashes that a manifest records."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from converters.parallel import in_parallel
from converters.progress import Progress
from converters.reading.model_file import ModelFile
from npu.bundle.manifest import FileRecord, Source


def source_of(model: ModelFile) -> Source:
    return Source(name=model.name, sha256=model.sha256(), tensor_types=model.type_counts())


def hash_all(model: ModelFile, folder: Path, progress: Progress) -> tuple[Source, dict[str, FileRecord]]:
    """The source is as large as the folder's files together, so it has a thread of its own."""
    paths = sorted(folder.iterdir())
    advance, records = progress("Hashing", sum(path.stat().st_size for path in paths)), {}
    with ThreadPoolExecutor(1) as thread:
        source = thread.submit(source_of, model)
        for path, record in zip(paths, in_parallel(FileRecord.of, paths), strict=True):
            records[path.name] = record
            advance(record.size)
        return source.result(), records
