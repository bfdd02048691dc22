"""The hardware's limit for a dense model: a "token" only reads as many bytes as the weights have, from huge pages."""

import ctypes
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.backends.backend import Setup
from npu.bundle.reader import open_bundle
from npu.targets import target_of


class Runtime:
    def __init__(self, setup: Setup) -> None:
        with tempfile.TemporaryDirectory() as folder:
            source, library = Path(__file__).with_suffix(".c"), Path(folder, "memory.so")
            subprocess.run(["cc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", library], check=True)
            self._read_all = ctypes.CDLL(str(library)).read_all
        bundle = open_bundle(setup.bundle)
        share = bundle.manifest.files[target_of(bundle).weights_file].size // setup.threads
        self._shares = {core: np.ones(share, np.uint8) for core in sorted(os.sched_getaffinity(0))[: setup.threads]}

    def decode(self, count: int, depth: int) -> float:
        def read(core: int) -> None:
            os.sched_setaffinity(0, [core])
            for _ in range(count):
                self._read_all(self._shares[core].ctypes, ctypes.c_size_t(self._shares[core].nbytes))

        started = time.perf_counter()
        with ThreadPoolExecutor(len(self._shares)) as threads:
            list(threads.map(read, self._shares))
        return count / (time.perf_counter() - started)
