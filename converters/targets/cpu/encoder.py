"""Writes the picture encoder's files for the `cpu` target."""

import tempfile
from dataclasses import replace
from pathlib import Path

from converters.targets.cpu.writer import CpuWriter
from converters.targets.writer import Conversion
from converters.vision.projector import Projector
from npu.cpu.weights import INDEX_FILE, WEIGHTS_FILE
from npu.vision.spec import FILE_PREFIX


def write_encoder(job: Conversion, projector: Projector) -> None:
    folder = Path(tempfile.mkdtemp(dir=job.scratch))
    CpuWriter("Converting the encoder").write(replace(job, weights=projector.weights, folder=folder))
    for name in (INDEX_FILE, WEIGHTS_FILE):
        (folder / name).rename(job.folder / (FILE_PREFIX + name))
