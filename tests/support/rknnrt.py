"""Builds and watches rknnrt.c, the stand-in for Rockchip's librknnrt.so."""

import ctypes
import gc
import subprocess
from pathlib import Path

FAULT_VARIABLE = "RKNN_STAND_IN"


def build_stand_in(folder, compiler="gcc"):
    flags = ["-O3", "-Wall", "-Werror", "-shared", "-fPIC", *["-march=native"] * (compiler == "gcc")]
    subprocess.run([compiler, *flags, Path(__file__).with_suffix(".c"), "-o", folder / "librknnrt.so"], check=True)
    return folder / "librknnrt.so"


class StandIn:
    """The library as this process has loaded it, with its counts set to zero."""

    def __init__(self, path, monkeypatch):
        self.path, self._monkeypatch, self._library = path, monkeypatch, ctypes.CDLL(str(path))
        self.runs_by_core, self.runs_by_tokens = self._counts("runs", 3), self._counts("runs_by_tokens", 257)
        self.runs_by_domain = self._counts("runs_by_domain", 16)
        self.reset()

    def reset(self):
        singles = (self._counts(name, 1) for name in ("all_runs", "allocations", "creations"))
        for counts in (self.runs_by_core, self.runs_by_tokens, self.runs_by_domain, *singles):
            counts[:] = [0] * len(counts)

    def fail(self, fault):
        """rknnrt.c lists the faults. They count from now on, and child processes have them too."""
        self.reset()
        self._monkeypatch.setenv(FAULT_VARIABLE, fault)

    @property
    def alive(self):
        """Contexts and buffers."""
        gc.collect()
        return self._counts("alive", 1)[0]

    def _counts(self, name, size):
        return (ctypes.c_int * size).in_dll(self._library, f"stand_in_{name}")
