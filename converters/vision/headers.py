"""What a projector's header tells, before any download: whether it can be used, and the memory that it takes."""

import logging
from dataclasses import replace
from pathlib import Path

from common.errors import UserError
from converters.architectures.registry import read_model
from converters.reading.model_file import ModelFile
from converters.sources.headers import open_header
from converters.vision.encoder import encoder_bytes
from converters.vision.projector import TEXT_ARCHITECTURES, Projector, read_projector, with_sight
from converters.vision.rounding import is_quantised, rounded
from npu.footprint import ModelSize
from npu.vision.footprint import EncoderSize

log = logging.getLogger(__name__)


def projector_header(reference: str, model: Path, architecture: str) -> ModelFile | None:
    """That of a repository on the hub. Without one that fits `model` and that we can use, it still reads text."""
    from converters.sources import hub  # the hub's client is slow to import

    if not any(architecture in each for each in TEXT_ARCHITECTURES.values()):
        return None
    try:
        if header := hub.fetch_projector_header(reference):
            _adapted(model, header)
    except UserError as error:
        log.warning("the model will read only text, because its projector cannot be used: %s", error)
        return None
    return header


def with_encoder(size: ModelSize, model: Path, mmproj: ModelFile) -> ModelSize:
    projector = _adapted(model, mmproj)
    stored = encoder_bytes(size.target, projector)
    return replace(size, encoder=EncoderSize.of(projector.spec, stored, size.target, size.offloads))


def _adapted(model: Path, mmproj: ModelFile) -> Projector:
    """With the sizes that a conversion would give it. Refuses another model's."""
    projector, header = read_projector(mmproj), open_header(model)
    spec, weights = read_model(header)
    with_sight(spec, header, projector)
    return rounded(projector, None) if is_quantised(weights) else projector
