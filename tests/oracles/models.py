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
from tests.oracles.checkpoints import RECORDED_LOGITS, RECORDS, write_checkpoint
from tests.oracles.families import MORE_FAMILIES
from tests.oracles.picture_cases import PICTURE_CASES, pictures_of, write_tokenizer
from tests.oracles.projectors import PROJECTORS, SEEING_FAMILIES
from tests.support.models import editable
from tests.support.outside import has_shared, shared
from tests.support.reference import Reference

# As llama.cpp's converter writes them when it is asked to fuse.
FUSIONS = {
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
}
_scratch = functools.cache(lambda: tempfile.TemporaryDirectory(prefix="edgellm-oracles-"))


class Oracle(NamedTuple):
    path: Path
    tokens: list[int]
    logits: np.ndarray


def oracle(name):
    """That of ../shared if it can be, since llama.cpp's converter wrote those."""
    if has_shared():
        return shared_oracle(name)
    return fused_oracle(name.removesuffix("_fused")) if name.endswith("_fused") else seeded_oracle(name)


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
    _import(folder, path := folder.with_suffix(".gguf"))
    logits = Reference(path).run(tokens := record["tokens"].tolist())
    assert_as_recorded(logits, name)
    return Oracle(path, tokens, logits)


@functools.cache
def fused_oracle(name):
    path, tokens, logits = seeded_oracle(name)
    tensors = (model := editable(path)).tensors
    for block in range(model.keys[f"{model.architecture}.block_count"]):
        for whole, parts in FUSIONS.items():
            if (names := [f"blk.{block}.{part}.weight" for part in parts])[-1] in tensors:
                rows = np.concatenate([tensors.pop(each)[0] for each in names], axis=-2)
                tensors[f"blk.{block}.{whole}.weight"] = rows, Quant.F32
    return Oracle(model.write(path.with_stem(f"{name}_fused")), tokens, logits)


@functools.cache
def seeded_picture_oracle(name):
    """A folder with that model's files, named as in ../shared/vision/oracles. It has only the recorded logits."""
    record, folder = np.load(RECORDS / f"{name}.pictures.npz"), Path(_scratch().name, f"{name}-pictures")
    write_checkpoint(folder, layout := json.loads(record["layout"].item()))
    write_tokenizer(folder, PICTURE_CASES[name].family)
    _import(folder, folder / f"{name}.gguf")
    with pytest.MonkeyPatch.context() as patch:
        projector = PROJECTORS[layout["config"]["model_type"]](layout["config"])
        patch.setattr(checkpoint, "read_projector_config", lambda _: projector)
        checkpoint.import_projector(folder, folder / f"{name}.mmproj.gguf", name, Quant.F32)
    for file, picture in pictures_of(name).items():
        picture.save(folder / file, compress_level=1)
    (folder / f"{name}.json").write_bytes(record["facts"].item())
    np.savez(folder / f"{name}.npz", tokens=record["tokens"], logits=record["logits"])
    return folder


def _import(folder, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoint, "FAMILIES", MORE_FAMILIES | SEEING_FAMILIES | checkpoint.FAMILIES)
        checkpoint.import_checkpoint(folder, path, path.stem, Quant.F32)


def assert_as_recorded(logits, name):
    recorded = np.load(RECORDS / f"{name}.npz")["logits"]
    np.testing.assert_allclose(logits[:, :RECORDED_LOGITS], recorded, atol=1e-3 * recorded.std())
