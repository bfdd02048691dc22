"""Writes the picture encoder's files for the `intel-npu` target: the `cpu` target's, and an IR with F16 weights."""

from gguf import GGMLQuantizationType as Quant

from converters.targets.cpu import encoder as for_cpu
from converters.targets.openvino import encoder as for_openvino
from converters.targets.writer import Conversion
from converters.vision.projector import Projector
from converters.vision.rounding import retyped


def write_encoder(job: Conversion, projector: Projector) -> None:
    for_cpu.write_encoder(job, projector)
    for_openvino.write_encoder(job, retyped(projector, lambda name, matrix: Quant.F16, job.scratch))
