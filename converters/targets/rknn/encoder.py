"""Writes the picture encoder's files for the `rknn` target: the `cpu` target's, and graphs if the text has them."""

from converters.targets.cpu import encoder as for_cpu
from converters.targets.rknn.graphs import write_graphs
from converters.targets.writer import Conversion
from converters.vision.projector import Projector
from npu.rknn.encoder import offloaded_matmuls
from npu.rknn.graphs import INDEX_FILE
from npu.vision.spec import FILE_PREFIX


def write_encoder(job: Conversion, projector: Projector) -> None:
    for_cpu.write_encoder(job, projector)
    if (job.folder / INDEX_FILE).exists():
        write_graphs(job, projector.weights, offloaded_matmuls(projector.spec), FILE_PREFIX)
