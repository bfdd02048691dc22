"""Writes the `openvino` target's files."""

import errno
import tempfile
from pathlib import Path

from converters.reading.weights import Matrix, Weights
from converters.targets.openvino.graph import build_model
from converters.targets.openvino.weights import WeightStore, stored_bytes
from converters.targets.writer import Conversion, Writer
from npu.openvino import ports
from npu.openvino.runtime import ov
from npu.spec import ModelSpec


class OpenVinoWriter(Writer):
    def stored_bytes(self, matrix: Matrix) -> int:
        return stored_bytes(matrix)

    def disk_bytes(self, spec: ModelSpec, weights: Weights) -> int:
        return 2 * sum(map(stored_bytes, weights.matrices.values()))  # the scratch file and the IR

    def write(self, job: Conversion) -> None:
        with tempfile.TemporaryFile(dir=job.scratch) as scratch:
            store = WeightStore(scratch, job.weights.matrices.values(), job.stage("Converting"))
            save_model(build_model(job.spec, job.weights, store), job.folder / ports.MODEL_FILE)


def save_model(model: ov.Model, path: Path) -> None:
    try:
        ov.save_model(model, path, compress_to_fp16=False)
    except RuntimeError as error:
        raise OSError(errno.EIO, f"OpenVINO could not write {path.stem}.bin") from error


WRITER = OpenVinoWriter()
