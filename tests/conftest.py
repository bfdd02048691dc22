import contextlib
import fcntl
import functools
import gc
import os
import shutil
import subprocess

import pytest
from gguf import GGMLQuantizationType as Quant
from xdist.scheduler import LoadFileScheduling

from boards.profile import find_board
from common.errors import UserError
from converters.convert import convert
from converters.progress import no_progress
from converters.sources.hub import fetch, fetch_projector
from npu.bundle.reader import open_bundle
from npu.cpu.formats import FORMATS
from npu.executor import ExecutorOptions
from npu.openvino.compilation import cpu_config
from npu.rknn.environment import FOLDER_VARIABLE
from npu.targets import open_executor
from tests.support.bundles import BOARDS, CPU_TARGETS, NPU_DEVICES, tiny_sample
from tests.support.hub import hub, repository, sent  # noqa: F401
from tests.support.models import RECURRENT_SHAPES, SHAPES, TinyModel
from tests.support.outside import missing, program, require_rknn_toolkit
from tests.support.pictures import oracle_file
from tests.support.reference import Reference
from tests.support.warm_toolkit import warm_toolkit

# Their files share vocabularies or languages that take seconds to load, so one worker runs them all.
FOLDERS_KEPT_TOGETHER = ("tests/edge/text/", "tests/edge/home/")
# They start first, so that no worker ends with one while the others are idle.
LONGEST = (
    *FOLDERS_KEPT_TOGETHER, "tests/npu/cpu/test_builds.py", "tests/npu/test_oracles.py",
    "tests/npu/test_executor_contract.py", "tests/npu/intel/", "tests/edge/vision/", "tests/test_readme.py",
)  # fmt: skip
REAL_MODELS = {"smollm2", "smolvlm"}


def pytest_itemcollected(item):
    """Whatever takes a real model, or has an NPU's target as a parameter, is slow."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    values = (value for each in parameters for value in (each if isinstance(each, tuple) else [each]))
    if REAL_MODELS & {*item.fixturenames} or any(isinstance(value, str) and value in NPU_DEVICES for value in values):
        item.add_marker("slow")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))


class FileOrFolderScheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        return next(filter(nodeid.startswith, FOLDERS_KEPT_TOGETHER), super()._split_scope(nodeid))


def pytest_xdist_make_scheduler(config, log):
    return FileOrFolderScheduling(config, log) if config.getoption("dist") == "loadfile" else None


def pytest_sessionfinish():
    gc.freeze()  # or pytest's and Python's last collections take seconds


@pytest.fixture(scope="session", autouse=True)
def _no_outside_settings(tmp_path_factory):
    for name in [name for name in os.environ if name.startswith("EDGELLM_") and name != FOLDER_VARIABLE]:
        del os.environ[name]
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """What earlier files have cached is millions of objects, which each full collection would visit again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _one_openvino_thread():
    """A second would spin while another worker needs its core. Daemons and commands that a test starts use all."""

    def config(options):
        return cpu_config(options) | {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}

    with pytest.MonkeyPatch.context() as patch:
        for user in ("npu.openvino.compilation", "npu.openvino.encoder", "npu.intel.device"):
            patch.setattr(f"{user}.cpu_config", config)
        yield


def tools_for(target):
    return warm_toolkit() if target == "rknn" else contextlib.nullcontext()


@pytest.fixture(scope="session")
def bundle_of(tmp_path_factory):
    """The bundle folder of a GGUF file."""

    @functools.cache
    def make(path, target, with_golden):
        if target == "rknn":
            require_rknn_toolkit()
        folder, board = tmp_path_factory.mktemp("bundle"), find_board(BOARDS.get(target, "generic"))
        options = {"context": 4096, "sample_text": tiny_sample} if with_golden else {}
        with tools_for(target):
            convert(path, folder, board, target, **options)
        return folder

    return lambda path, target="cpu", with_golden=False: make(path, target, with_golden)


@pytest.fixture(params=CPU_TARGETS)
def target(request):
    return request.param


@pytest.fixture(scope="session")
def executor_of(bundle_of):
    def make(path, target="cpu", **options):
        options.setdefault("device", NPU_DEVICES.get(target))
        with tools_for(target):
            return open_executor(open_bundle(bundle_of(path, target)), ExecutorOptions(**options))

    return make


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The GGUF file of a named shape."""
    folder = tmp_path_factory.mktemp("tiny")
    shapes = SHAPES | RECURRENT_SHAPES
    return functools.cache(lambda shape: TinyModel(**shapes[shape]).endless().write(folder / f"{shape}.gguf"))


@pytest.fixture(scope="session")
def bundle(tiny, bundle_of):
    return bundle_of(tiny("shared-kv"))


@pytest.fixture(scope="session")
def every_format(tmp_path_factory):
    """A GGUF file with all that the kernels can do. Both experts are used, so no rounding can swap one."""
    shape = SHAPES["shared-kv"] | {"layers": 4, "shared": 1, "width": 256, "head_size": 64, "kv_heads": 2}
    model = TinyModel(**shape | {"per_layer": 256, "experts": 2, "expert_size": 256}, types=[Quant[n] for n in FORMATS])
    return model.write(tmp_path_factory.mktemp("formats") / "model.gguf")


@pytest.fixture(scope="session")
def beyond_fp16(tmp_path_factory):
    """A GGUF file whose feed-forward and residual reach tens of millions, from weights that fit fp16."""
    model = TinyModel(layers=2)
    for name in ("blk.0.ffn_gate", "blk.0.ffn_up", "blk.1.ffn_gate", "blk.1.ffn_up"):
        model.tensors[f"{name}.weight"][0].view("f2")[:] *= 3000
    path = model.write(tmp_path_factory.mktemp("large") / "model.gguf")
    reference, peaks = Reference(path), []
    reference.add = lambda a, b: peaks.append(abs(a + b).max()) or a + b
    reference.run(range(20, 90))
    assert max(peaks) > 100 * 65504
    return path


@pytest.fixture(scope="session")
def smollm2(tmp_path_factory):
    """The real SmolLM2-135M-Instruct as a GGUF file of a given type. The workers of one run share it."""
    own = tmp_path_factory.getbasetemp()
    (folder := (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "smollm2").mkdir(exist_ok=True)

    def write(quant, path):
        if quant == "Q4_K_M":
            subprocess.run([program("llama-quantize"), make("F16"), path, quant], check=True, capture_output=True)
            return
        try:
            with fetch(f"hf:HuggingFaceTB/SmolLM2-135M-Instruct:{quant}", own, no_progress) as imported:
                shutil.move(imported, path)
        except UserError as error:
            if "cannot fetch" not in str(error):
                raise
            missing(str(error))

    def make(quant):
        path = folder / f"{quant}.gguf"
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                write(quant, partial := path.with_suffix(".partial"))
                partial.rename(path)
        return path

    return make


@pytest.fixture(scope="session")
def seeing(tmp_path_factory):
    """The bundle folder of a vision oracle."""

    @functools.cache
    def make(name, target):
        if target == "rknn":
            require_rknn_toolkit()
        folder, board = tmp_path_factory.mktemp("seeing"), find_board(BOARDS.get(target, "generic"))
        with tools_for(target):
            convert(oracle_file(name, "gguf"), folder, board, target, mmproj=oracle_file(name, "mmproj.gguf"))
        return folder

    return lambda name, target="cpu": make(name, target)


@pytest.fixture(scope="session")
def smolvlm(tmp_path_factory):
    """The bundle folder of the real SmolVLM-256M-Instruct. The workers of one run share it."""
    own, reference = tmp_path_factory.getbasetemp(), "hf:HuggingFaceTB/SmolVLM-256M-Instruct"
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "smolvlm"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            if not folder.exists():
                with fetch(reference, own, no_progress) as text, fetch_projector(reference, own, no_progress) as mmproj:
                    convert(text, folder, find_board("generic"), "cpu", mmproj=mmproj)
        except UserError as error:
            if "cannot fetch" not in str(error):
                raise
            missing(str(error))
    return folder
