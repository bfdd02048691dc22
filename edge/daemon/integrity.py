"""Hashes a bundle at its first use, and again whenever one of its files changes."""

import contextlib
import hashlib
from pathlib import Path

from npu.bundle.reader import Bundle

MARK_FILE = "verified-bundle"


def verify_once(bundle: Bundle, state_dir: Path) -> None:
    files = [(record.sha256, bundle.file(name).stat()) for name, record in bundle.manifest.files.items()]
    identity = repr([(digest, status.st_ino, status.st_ctime_ns) for digest, status in files])
    mark, expected = state_dir / MARK_FILE, hashlib.sha256(identity.encode()).hexdigest().encode()
    with contextlib.suppress(OSError):
        if mark.read_bytes() == expected:
            return
    bundle.verify()
    with contextlib.suppress(OSError):  # on a full disk, hash again next time
        mark.write_bytes(expected)
