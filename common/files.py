"""Writing state that must survive a power cut."""

import os
from collections.abc import Iterable
from pathlib import Path

PARTIAL = ".partial"


def write_private(path: Path, pieces: Iterable[bytes]) -> None:
    """The file is either whole or as it was, and only its owner can read it."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        partial.unlink(missing_ok=True)
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    _sync_folder(path.parent)


def remove_for_good(path: Path) -> None:
    """No power cut brings it back."""
    path.unlink(missing_ok=True)
    _sync_folder(path.parent)


def _sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
