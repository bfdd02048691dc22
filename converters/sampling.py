"""Reads the recommended sampling settings from GGUF metadata."""

import logging

from pydantic import ValidationError

from common.errors import UserError
from converters.reading.metadata import Metadata
from npu.bundle.sampling import SamplingDefaults

log = logging.getLogger(__name__)
GGUF_NAMES = {"temperature": "temp", "repeat_penalty": "penalty_repeat"}


def read_sampling(metadata: Metadata) -> SamplingDefaults:
    """They are only advice, so a bad one is left out."""
    keys, fields = metadata.under("general.sampling"), {}
    for field in SamplingDefaults.model_fields:
        if (key := GGUF_NAMES.get(field, field)) not in keys:
            continue
        try:
            value = round(keys.get(key, float), 6)  # the file has 0.95 as a float32
            value = max(value, 0) if field == "top_k" else value  # -1 turns it off, as 0 does
            SamplingDefaults.model_validate({field: value})
            fields[field] = value
        except (UserError, ValidationError):
            log.warning("the model's general.sampling.%s is not a usable value, so it is ignored", key)
    return SamplingDefaults.model_validate(fields)
