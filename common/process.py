"""Measures and trims a process's memory."""

import ctypes
import re
from pathlib import Path
from typing import Literal

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)


def resident_bytes(field: Literal["VmRSS", "VmHWM"], process: int | str = "self") -> int:
    """Now, or at the peak."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0])


def release_freed_memory() -> None:
    """glibc keeps what was freed between blocks that are in use, so a process would stay as large as it ever was."""
    if _TRIM:
        _TRIM(0)
