"""Measures and trims a process's memory."""

import ctypes
import re
from pathlib import Path
from typing import Literal

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
_M_ARENA_MAX = -8


def resident_bytes(field: Literal["VmRSS", "VmHWM", "RssAnon"], process: int | str = "self") -> int:
    """Now, at the peak, or without the pages of mapped files."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0])


def share_one_heap() -> None:
    """Call it before any thread starts. glibc would give each a heap, whose free end no trimming returns."""
    if _IS_GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """glibc keeps what was freed between blocks that are in use, so a process would stay as large as it ever was."""
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
