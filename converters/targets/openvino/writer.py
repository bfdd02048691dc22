"""Writes the `openvino` target's files."""

import errno
import tempfile
from collections.abc import Callable
from pathlib import Path

from converters.reading.weights import Weights
from converters.targets.openvino.graph import build_model
from converters.targets.openvino.weights import WeightStore, stored_bytes
from npu.openvino import ports
from npu.openvino.runtime import ov
from npu.spec import ModelSpec


def disk_bytes(weights: Weights) -> int:
    """The most that `write` holds on disk: its scratch file and the IR."""
    return 2 * sum(stored_bytes(matrix) for matrix in weights.matrices.values())


def write(spec: ModelSpec, weights: Weights, folder: Path, advance: Callable[[int], None]) -> None:
    with tempfile.TemporaryFile(dir=folder) as scratch:
        store = WeightStore(scratch, weights.matrices.values(), advance)
        model = build_model(spec, weights, store)
        try:
            ov.save_model(model, folder / ports.MODEL_FILE, compress_to_fp16=False)
        except RuntimeError as error:
            raise OSError(errno.EIO, f"OpenVINO could not write {ports.WEIGHTS_FILE}") from error
