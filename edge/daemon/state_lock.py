"""Keeps a second daemon out of a state folder, where it would overwrite the first one's ledger."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common.errors import UserError


@contextmanager
def locked_state(folder: Path) -> Iterator[None]:
    """The lock is on the folder itself, so it needs no room on the disk, and ends with the process."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another daemon uses the state folder {folder}; stop it, or give --state-dir") from None
        yield
    finally:
        os.close(descriptor)
