"""Notices a bundle's weights being overwritten while an executor has them mapped."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from common.errors import UserError
from npu.bundle.reader import Bundle
from npu.cpu.library import load_library


class BundleWatch:
    """Files that are renamed or deleted stay whole for the executor, and are no fault."""

    def __init__(self, bundle: Bundle) -> None:
        self._folder = bundle.folder
        self._opened: dict[int, os.stat_result] = {}
        for name in (name for name in bundle.manifest.files if name.endswith(".bin")):  # weights and tables
            descriptor = os.open(bundle.file(name), os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            self._opened[descriptor] = os.fstat(descriptor)
        self._bus_errors = _bus_errors()

    @property
    def damage(self) -> str | None:
        if any(_was_written(then, os.fstat(descriptor)) for descriptor, then in self._opened.items()):
            return f"the files of {self._folder} were changed while in use; it is loaded again once it is whole"
        if _bus_errors() != self._bus_errors:
            return f"the files of {self._folder} can no longer be read; check the disk"
        return None

    def last_change(self) -> float:
        """When any file in the bundle's folder was last written, in seconds since the epoch."""
        with suppress(OSError):
            return max(path.stat().st_ctime for path in (self._folder, *self._folder.iterdir()))
        return 0.0

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Raises UserError after a block that may have read other weights, whatever came of it."""
        try:
            yield
        finally:
            if damage := self.damage:
                raise UserError(damage)


def _was_written(then: os.stat_result, now: os.stat_result) -> bool:
    """A copy may keep the size and set the old mtime, but not the ctime. Unlinking changes that too."""
    is_touched = then.st_ctime_ns != now.st_ctime_ns and then.st_nlink == now.st_nlink
    return is_touched or (then.st_size, then.st_mtime_ns) != (now.st_size, now.st_mtime_ns)


def _bus_errors() -> int:
    """From the first call on, a mapped page that is gone reads as zeros and is counted, and the process goes on."""
    with suppress(UserError):  # installed without the kernels
        return int(load_library().edgellm_bus_errors())
    return 0
