"""Writes a bundle's picture encoder, with its golden vectors."""

import importlib
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from converters.hashing import source_of
from converters.reference import has_kernels, unfinished_bundle
from converters.targets.cpu import encoder as for_cpu
from converters.targets.selection import writer_for
from converters.targets.writer import Conversion
from converters.vision.projector import Projector
from npu.arrays import Floats
from npu.bundle.manifest import Vision
from npu.cpu.encoder import CpuEncoder
from npu.cpu.weights import WEIGHTS_FILE
from npu.executor import ExecutorOptions, KvType
from npu.targets import Target
from npu.vision import golden
from npu.vision.encoder import to_end
from npu.vision.inputs import inputs_for
from npu.vision.spec import FILE_PREFIX, POSITIONS_FILE

log = logging.getLogger(__name__)
LEAST_TOLERANCE = 0.03  # several times fp16's rounding
NOISE_ALLOWANCE = 3


def encoder_bytes(target: Target, projector: Projector) -> int:
    return sum(map(writer_for(target).stored_bytes, projector.weights.matrices.values()))


def write_encoder(job: Conversion, target: Target, projector: Projector) -> Vision:
    """After the language model's files."""
    np.save(job.folder / POSITIONS_FILE, projector.positions())
    vision = Vision(
        spec=projector.spec,
        source=source_of(projector.file),
        is_rounded=projector.is_rounded,
        weight_bytes=encoder_bytes(target, projector),
    )
    importlib.import_module(f"converters.targets.{target.name.replace('-', '_')}.encoder").write_encoder(job, projector)
    if not has_kernels():
        return vision
    reference = job
    if not (job.folder / (FILE_PREFIX + WEIGHTS_FILE)).exists():
        reference = replace(job, folder=Path(tempfile.mkdtemp(dir=job.scratch)))
        for_cpu.write_encoder(reference, projector)
    bundle = unfinished_bundle(reference, reference.folder)
    bundle = replace(bundle, manifest=bundle.manifest.model_copy(update={"vision": vision}))
    pixels = golden.card_pixels(projector.spec)
    inputs = inputs_for(projector.spec, projector.positions(), pixels)

    def rows(kv: KvType) -> Floats:
        return to_end(CpuEncoder(bundle, ExecutorOptions(kv=kv)).encode(inputs, None))

    exact = rows("f32")
    if not np.isfinite(noise := golden.relative_error(exact, rows("f16"))):
        log.warning("the encoder's output is not finite, so the bundle has no golden vectors for pictures")
        return vision
    golden.record(job.folder / golden.FILE, pixels, exact)
    return vision.model_copy(update={"golden_tolerance": LEAST_TOLERANCE + NOISE_ALLOWANCE * noise})
