"""Writes a bundle beside its destination and renames it, so that none is ever seen half-written."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common.errors import UserError
from npu.bundle.manifest import MANIFEST_FILE


@contextmanager
def staged_bundle(destination: Path) -> Iterator[Path]:
    """Yields an empty folder, which replaces `destination` if the block ends well."""
    destination = destination.resolve()
    _check_replaceable(destination)
    work = destination.with_name(f".{destination.name}.partial")
    work.mkdir(parents=True, exist_ok=True)
    fresh, previous = work / "new", work / "previous"
    with _opened(work) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another conversion is writing {destination}; wait for it to end") from None
        try:
            _put_back(previous, destination)  # a killed run may have left either folder
            for leftover in (fresh, previous):
                shutil.rmtree(leftover, ignore_errors=True)
            fresh.mkdir()
            yield fresh
            for path in [*fresh.iterdir(), fresh]:
                _sync(path)
            if destination.exists():
                _check_replaceable(destination)
                destination.rename(previous)
            fresh.rename(destination)
            _sync(destination.parent)
        finally:
            _put_back(previous, destination)
            shutil.rmtree(work, ignore_errors=True)


def _put_back(previous: Path, destination: Path) -> None:
    if previous.exists() and not destination.exists():
        previous.rename(destination)


def _check_replaceable(destination: Path) -> None:
    if not destination.exists():
        return
    if not destination.is_dir():
        raise UserError(f"{destination} is a file; name a new folder for the bundle")
    strangers = {path.name for path in destination.iterdir()} - _bundle_files(destination)
    if strangers:
        raise UserError(f"{destination} holds {min(strangers)}, which is no part of a bundle; name another folder")


def _bundle_files(folder: Path) -> set[str]:
    try:
        fields = json.loads((folder / MANIFEST_FILE).read_bytes())
        return {MANIFEST_FILE, *fields["files"]} if "format_version" in fields else set()
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return set()


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)
