import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from tests.support.models import TinyModel


@pytest.fixture(scope="session")
def overflowing(bundle_of, tmp_path_factory):
    model = TinyModel()
    model.tensors["output_norm.weight"] = (np.full(64, 3e38, np.float32), Quant.F32)
    return bundle_of(model.write(tmp_path_factory.mktemp("model") / "overflowing.gguf"))
