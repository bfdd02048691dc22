"""Small models whose right logits are known: the seeded ones of this folder, and those of ../shared."""

import functools
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from converters.sources import checkpoint
from tests.oracles.cases import CASES
from tests.oracles.checkpoints import RECORDED_LOGITS, RECORDS, write_checkpoint
from tests.oracles.families import MORE_FAMILIES
from tests.support.outside import has_shared, shared
from tests.support.reference import Reference

_scratch = functools.cache(lambda: tempfile.TemporaryDirectory(prefix="edgellm-oracles-"))


class Oracle(NamedTuple):
    path: Path
    tokens: list[int]
    logits: np.ndarray


def oracle(name):
    """That of ../shared if it can be, since llama.cpp's converter wrote those."""
    return seeded_oracle(name) if name in CASES and not has_shared() else shared_oracle(name)


def shared_oracle(name):
    arrays = np.load(shared(f"oracles/{name}.npz"))
    return Oracle(shared(f"oracles/{name}.gguf"), arrays["tokens"].tolist(), arrays["logits"])


@functools.cache
def seeded_oracle(name):
    """The logits are the reference's, which must first repeat those that were recorded from transformers.

    The checkpoint is in a folder beside the file.
    """
    record, folder = np.load(RECORDS / f"{name}.npz"), Path(_scratch().name, name)
    write_checkpoint(folder, json.loads(record["layout"].item()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoint, "FAMILIES", MORE_FAMILIES | checkpoint.FAMILIES)
        checkpoint.import_checkpoint(folder, path := folder.with_suffix(".gguf"), name, Quant.F32)
    logits = Reference(path).run(tokens := record["tokens"].tolist())
    assert_as_recorded(logits, name)
    return Oracle(path, tokens, logits)


def assert_as_recorded(logits, name):
    recorded = np.load(RECORDS / f"{name}.npz")["logits"]
    np.testing.assert_allclose(logits[:, :RECORDED_LOGITS], recorded, atol=1e-3 * recorded.std())
