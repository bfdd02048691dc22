"""One process of Rockchip's toolkit for many conversions and executors, since it takes seconds to start.

It is the real toolkit. tests/npu/rknn/test_conversion.py starts and ends its own.
"""

import contextlib
import functools
import itertools
import threading
import weakref

import pytest

from npu.rknn.toolkit import Toolkit

_process_for = functools.cache(Toolkit)
_lock, _numbers = threading.Lock(), itertools.count()
_abandoned = {}  # graphs by chip. A finaliser may run while the lock is held, so the next build releases them


class BorrowedToolkit:
    def __init__(self, chip):
        self._chip, self._prefix, self._built = chip, f"{next(_numbers)}/", set()
        self.close = weakref.finalize(self, _abandoned.setdefault(chip, []).extend, self._built)

    def build(self, name, weights, export=None):
        with _lock:
            while _abandoned[self._chip]:
                _process_for(self._chip).release(_abandoned[self._chip].pop())
            _process_for(self._chip).build(self._prefix + name, weights, export)
            self._built.add(self._prefix + name)

    def simulate(self, name, x):
        with _lock:
            return _process_for(self._chip).simulate(self._prefix + name, x)

    def release(self, name):
        with _lock:
            self._built.remove(self._prefix + name)
            _process_for(self._chip).release(self._prefix + name)

    def interrupt(self):
        """The process is not this borrower's to end."""


@contextlib.contextmanager
def warm_toolkit():
    with pytest.MonkeyPatch.context() as patch:
        for user in ("converters.targets.rknn.compiler", "npu.rknn.executor"):
            patch.setattr(f"{user}.Toolkit", BorrowedToolkit)
        yield
