"""Against models that transformers builds here and now, so that a plain clone has oracles too. See `make oracles`."""

import functools
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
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
