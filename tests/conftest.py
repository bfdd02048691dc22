import functools
import os
import shutil
import subprocess

import pytest

from boards.errors import UserError
from boards.profile import find_board
from converters.convert import convert
from converters.progress import no_progress
from converters.sources.hub import fetch
from npu.bundle.reader import open_bundle
from npu.executor import ExecutorOptions
from npu.targets import open_executor
from tests.support.models import SHAPES, TinyModel
from tests.support.outside import missing, program


@pytest.fixture(scope="session", autouse=True)
def _no_outside_settings():
    for name in [name for name in os.environ if name.startswith("EDGELLM_")]:
        del os.environ[name]


@pytest.fixture(scope="session")
def bundle_of(tmp_path_factory):
    """The bundle folder of a GGUF file."""

    @functools.cache
    def make(path):
        folder = tmp_path_factory.mktemp("bundle")
        convert(path, folder, find_board("generic"))
        return folder

    return make


@pytest.fixture(scope="session")
def executor_of(bundle_of):
    return lambda path, **options: open_executor(open_bundle(bundle_of(path)), ExecutorOptions(**options))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The GGUF file of a named shape."""
    folder = tmp_path_factory.mktemp("tiny")
    return functools.cache(lambda shape: TinyModel(**SHAPES[shape]).endless().write(folder / f"{shape}.gguf"))


@pytest.fixture(scope="session")
def bundle(tiny, bundle_of):
    return bundle_of(tiny("shared-kv"))


@pytest.fixture(scope="session")
def smollm2(tmp_path_factory):
    """The real SmolLM2-135M-Instruct as a GGUF file of a given type."""
    folder = tmp_path_factory.mktemp("smollm2")

    @functools.cache
    def make(quant):
        path = folder / f"{quant}.gguf"
        if quant == "Q4_K_M":
            subprocess.run([program("llama-quantize"), make("F16"), path, quant], check=True, capture_output=True)
            return path
        try:
            with fetch(f"hf:HuggingFaceTB/SmolLM2-135M-Instruct:{quant}", folder, no_progress) as imported:
                return shutil.move(imported, path)
        except UserError as error:
            if "cannot fetch" not in str(error):
                raise
            return missing(str(error))

    return make
