"""Against logits that transformers gave for seeded weights. `make oracles` records them again."""

import json
import re
import shutil

import numpy as np
import pytest
import safetensors.numpy
from gguf import GGMLQuantizationType as Quant

from converters.architectures.registry import ARCHITECTURES
from converters.reading.model_file import open_model_file
from converters.sources import checkpoint
from tests.oracles.cases import CASES
from tests.oracles.models import assert_as_recorded, seeded_oracle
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
