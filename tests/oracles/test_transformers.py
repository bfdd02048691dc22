"""Against models that transformers builds here and now, so that a plain clone has oracles too. See `make oracles`."""

import functools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from gguf import GGMLQuantizationType as Quant

from converters.sources import checkpoint
from tests.oracles.cases import CASES
from tests.oracles.families import MORE_FAMILIES
from tests.support.bundles import CPU_TARGETS
from tests.support.reference import all_logits, mean_kl

HERE = Path(__file__).parent
PYTHON = Path(os.environ.get("TRANSFORMERS_PYTHON", HERE.parents[1] / ".venv-transformers/bin/python"))

pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="transformers is not installed; run `make oracles`")


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transformers")
    subprocess.run([PYTHON, HERE / "build.py", folder], check=True)

    @functools.cache
    def imported(name):
        path, arrays = folder / f"{name}.gguf", np.load(folder / name / "oracle.npz")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(checkpoint, "FAMILIES", MORE_FAMILIES | checkpoint.FAMILIES)
            checkpoint.import_checkpoint(folder / name, path, name, Quant.F32)
        return path, arrays["tokens"].tolist(), arrays["logits"]

    return imported


@pytest.mark.parametrize("name", CASES)
def test_f32_is_exact(oracle, executor_of, name):
    path, tokens, expected = oracle(name)
    for target in ["cpu"] if name.endswith("moe") else CPU_TARGETS:
        for chunk in (1, 13):
            executor = executor_of(path, target, kv="f32", chunk=chunk)
            assert mean_kl(expected, all_logits(executor, tokens)) < 1e-5, (target, chunk)


def test_qwen35_as_published_imports_to_the_same_file(oracle, tmp_path):
    """Its language model lies inside a vision model, beside a drafting block."""
    path = oracle("qwen35")[0]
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
