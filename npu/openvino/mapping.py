"""An IR's weights file. A device copies the weights into a form of its own, so the file's pages need not stay."""

import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from common.threads import meanwhile
from npu.openvino.runtime import ov

RELEASE_SECONDS = 0.1


class WeightsMapping:
    """It must outlive whatever is compiled from it."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)  # OpenVINO takes only a writable array
        self.tensor = ov.Tensor(np.frombuffer(self._pages, np.uint8), shared_memory=True)

    @contextmanager
    def being_copied(self) -> Iterator[None]:
        """Meanwhile, and at the end, it gives the pages back. One that is read again comes back from the file."""

        def release(is_done: threading.Event) -> None:
            while not is_done.wait(RELEASE_SECONDS):
                self._pages.madvise(mmap.MADV_DONTNEED)
            self._pages.madvise(mmap.MADV_DONTNEED)

        with meanwhile(release, "edgellm-unmap"):
            yield
