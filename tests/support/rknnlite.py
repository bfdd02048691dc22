"""A stand-in for rknn-toolkit-lite2 2.5.0 and its board, written from the wheel's `rknn_lite.py`. It is not an NPU.

It cannot read a compiled file, so it multiplies by the weights that the file was made from.
"""

import importlib.machinery
import logging
import sys
import types
from pathlib import Path

import numpy as np

from npu.bundle.reader import open_bundle
from npu.cpu.library import Kernels
from npu.cpu.weights import MappedWeights
from npu.rknn.graphs import SIZES, GraphIndex, scaled_rows
from tests.support.command import write_tree

BOARD_FILES = {
    "proc/device-tree/compatible": "radxa,rock-5b\0rockchip,rk3588\0",
    "dev/dri/by-path/platform-fdab0000.npu-render": "",
    "sys/module/rknpu/version": "0.9.8",
    "usr/lib/librknnrt.so": "\0librknnrt version: 2.5.0 (0000000@2026-01-01T00:00:00)\0",
}


class Board:
    """Set `failing` to a method's name, or `spoil` to a function of the outputs."""

    def __init__(self, root, monkeypatch):
        self.root = write_tree(root, BOARD_FILES)
        self.failing, self.spoil, self.driver = None, lambda y: y, "0.9.8"
        self.contexts, self.calls = [], []
        package, api = types.ModuleType("rknnlite"), types.ModuleType("rknnlite.api")
        package.__spec__ = importlib.machinery.ModuleSpec("rknnlite", None)
        api.RKNNLite = lambda: RKNNLite(self)
        monkeypatch.setitem(sys.modules, "rknnlite", package)
        monkeypatch.setitem(sys.modules, "rknnlite.api", api)


class RKNNLite:
    def __init__(self, board):
        self._board = board
        self.rknn_data = self.rknn_runtime = None
        board.contexts.append(self)

    def load_rknn(self, path, key_path=None):
        if self._board.failing == "load_rknn" or not Path(path).exists():
            return -1
        self._path, self.rknn_data = Path(path), Path(path).read_bytes()
        return 0

    def init_runtime(self, target=None, device_id=None, async_mode=False, core_mask=0):
        if self._board.failing == "init_runtime" or not self.rknn_data.startswith(b"RKNN"):
            logging.getLogger("rknnlite").error("Catch exception when init runtime!")
            return -1
        bundle, self.core_mask = open_bundle(self._path.parent), core_mask
        for layer in GraphIndex.model_validate_json(bundle.file("graphs.json").read_bytes()).layers:
            for graph in (graph for graph in layer.graphs if graph.file == self._path.name):
                source = Kernels("portable", [0], True), MappedWeights(bundle), layer.weights, layer.columns
                self.rknn_runtime = scaled_rows(*source, graph.start, graph.stop)[0].astype(np.float32)
        return 0

    def inference(self, inputs, data_type=None, data_format=None, reuse_outputs=False):
        (x,) = inputs
        is_accepted = data_format == ["nhwc"] and x.shape in [(1, 1, size, x.shape[3]) for size in SIZES]
        if self._board.failing == "inference" or self.rknn_runtime is None or not is_accepted:
            return None
        self._board.calls.append((self._path.name, x.shape[2]))
        y = (x[0, 0].astype(np.float16) @ self.rknn_runtime.T).astype(np.float16).astype(np.float32)
        return [self._board.spoil(y).T[None, :, None].copy()]

    def get_sdk_version(self):
        if self._board.failing == "get_sdk_version":
            return None
        return f"=====\nRKNN VERSION:\n  API: 2.5.0 (0000000@2026-01-01T00:00:00)\n  DRV: {self._board.driver}\n=====\n"

    def release(self):
        self.rknn_runtime = None
