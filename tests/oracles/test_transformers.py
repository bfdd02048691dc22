"""Against logits that transformers gave for seeded weights. `make oracles` records them again."""

import json
import re
import shutil

import numpy as np
import pytest
import safetensors.numpy
from gguf import GGMLQuantizationType as Quant

from boards.profile import find_board
from converters.architectures.registry import ARCHITECTURES
from converters.convert import convert
from converters.reading.model_file import open_model_file
from converters.sources import checkpoint
from converters.vision.families import PROJECTORS
from edge.cli.probe import logits
from tests.oracles.cases import CASES
from tests.oracles.models import assert_as_recorded, fused_oracle, seeded_oracle, seeded_picture_oracle
from tests.oracles.picture_cases import PICTURE_CASES
from tests.support.reference import all_logits


def test_every_architecture_has_a_case():
    files = (open_model_file(seeded_oracle(name).path) for name in CASES)
    assert {file.metadata.get("general.architecture", str) for file in files} == ARCHITECTURES.keys()


@pytest.mark.parametrize("name", CASES)
def test_the_kernels_give_the_recorded_logits(executor_of, name):
    """tests/npu/test_oracles.py has the other targets and settings."""
    path, tokens, _ = seeded_oracle(name)
    for chunk in (1, 13):
        assert_as_recorded(all_logits(executor_of(path, kv="f32", chunk=chunk), tokens), name)


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe"])
def test_fused_matrices_give_the_recorded_logits(executor_of, name):
    path, tokens, _ = fused_oracle(name)
    assert len(open_model_file(path).tensors) < len(open_model_file(seeded_oracle(name).path).tensors)
    assert_as_recorded(all_logits(executor_of(path, kv="f32"), tokens), name)


def test_every_kind_of_projector_has_a_case():
    files = (open_model_file(seeded_picture_oracle(name) / f"{name}.mmproj.gguf") for name in PICTURE_CASES)
    assert {file.metadata.get("clip.projector_type", str) for file in files} == PROJECTORS.keys()


@pytest.mark.parametrize("name", PICTURE_CASES)
def test_two_pictures_give_the_recorded_logits(name, tmp_path):
    """tests/edge/vision has the other targets, and the answers."""
    stem, bundle = seeded_picture_oracle(name) / name, tmp_path / "bundle"
    convert(stem.with_suffix(".gguf"), bundle, find_board("generic"), "cpu", mmproj=stem.with_suffix(".mmproj.gguf"))
    np.save(tmp_path / "in.npy", np.load(stem.with_suffix(".npz"))["tokens"])
    pictures = [stem.with_suffix(f".{letter}.png") for letter in "ab"]
    logits(bundle, tmp_path / "in.npy", tmp_path / "out.npy", image=pictures, kv="f32")
    assert_as_recorded(np.load(tmp_path / "out.npy"), f"{name}.pictures")


def test_qwen35_as_published_imports_to_the_same_file(tmp_path):
    """Its language model lies inside a vision model, beside a drafting block."""
    path = seeded_oracle("qwen35").path
    folder = path.with_suffix("")
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    tensors = {re.sub(r"^model\.", "model.language_model.", name): array for name, array in tensors.items()}
    tensors |= dict.fromkeys(("model.visual.pos_embed.weight", "mtp.fc.weight"), np.zeros(4, np.float32))
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors-00001-of-00001.safetensors")
    config = {"model_type": "qwen3_5", "text_config": json.loads((folder / "config.json").read_text())}
    (tmp_path / "config.json").write_text(json.dumps(config))
    shutil.copy(folder / "tokenizer.json", tmp_path)
    checkpoint.import_checkpoint(tmp_path, tmp_path / "whole.gguf", "qwen35", Quant.F32)
    assert (tmp_path / "whole.gguf").read_bytes() == path.read_bytes()
