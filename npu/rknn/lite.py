"""The board's NPU, through rknn-toolkit-lite2. That logs its failures and returns -1 or None; here they are errors."""

import importlib
import logging
import re
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boards.findings import refuse_faults
from common.errors import DeviceError, DeviceMissing
from npu.arrays import Floats
from npu.rknn import system
from npu.rknn.graphs import GraphIndex, Runner
from npu.rknn.matmul.runtime import OutOfNpuMemory

DOCTOR = "see the lines above, and run `edgellm doctor`"


class LiteNpu:
    def __init__(self, index: GraphIndex, root: Path, cores: Sequence[int]) -> None:
        refuse_faults(system.graph_findings(root, index.chip, index.toolkit_version))
        system.raise_descriptor_limit()
        self.versions = ""  # of the runtime and the driver, once a graph is loaded
        self._core_mask = _core_mask(cores)
        self._api = _import_api()

    def load(self, path: Path) -> Runner:
        lite = self._api.RKNNLite()
        if lite.load_rknn(str(path)) != 0:
            raise DeviceError(f"cannot read {path}; check its permissions, and that there is memory for it")
        if lite.init_runtime(core_mask=self._core_mask) != 0:
            lite.release()
            raise OutOfNpuMemory(f"the NPU refused {path.name}; it may be out of memory: {DOCTOR}")
        lite.rknn_data = None  # the runtime has its own copy, and nothing else frees this one

        def run(x: Floats) -> Floats:
            outputs = lite.inference([x[None, None]], data_format=["nhwc"], reuse_outputs=True)
            if not outputs or outputs[0].size % len(x):
                raise DeviceError(f"the NPU failed to run {path.name}; {DOCTOR}")
            return np.asarray(outputs[0], np.float32).reshape(-1, len(x)).T

        weakref.finalize(run, lite.release)
        if not self.versions:
            self._read_versions(lite)
        return run

    def _read_versions(self, lite: Any) -> None:
        said = lite.get_sdk_version()
        if said is None:
            raise DeviceError(f"the NPU's runtime does not tell its version; {DOCTOR}")
        if driver := re.search(r"DRV: *(\d+\.\d+\.\d+)", said):  # only root may read it from the kernel
            refuse_faults([system.check_driver(driver[1])])
        self.versions = " ".join(said.replace("=", "").split())


def _core_mask(cores: Sequence[int]) -> int:
    """A graph takes one core, or several from core 0 on."""
    mask = sum(1 << core for core in cores)
    return mask if mask in (0b11, 0b111) else 1 << cores[-1]


def _import_api() -> Any:
    """Its import renames the logging levels to single letters, for the whole process."""
    names = {level: logging.getLevelName(level) for level in logging.getLevelNamesMapping().values()}
    try:
        return importlib.import_module("rknnlite.api")
    except ImportError as error:
        raise DeviceMissing(f"rknn-toolkit-lite2 does not load ({error}); install it again") from error
    finally:
        for level, name in names.items():
            logging.addLevelName(level, name)
