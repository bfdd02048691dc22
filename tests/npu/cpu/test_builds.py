"""The kernels that this processor cannot run, and all of them under the sanitizers."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from boards.profile import find_board
from converters.convert import convert
from npu.cpu.library import instruction_sets
from tests.support import rockchip_replay
from tests.support.builds import ARM_ROOT, BUILD_VARIABLE, ROOT, build_kernels
from tests.support.models import TinyModel
from tests.support.outside import missing, program
from tests.support.reference import Reference, mean_kl
from tests.support.replay import replay
from tests.support.rknnrt import build_stand_in

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the builds start from x86-64"),
]
# Beyond f32, a last bit that differs can change how a value rounds to 8 or 4 bits.
TOLERANCE = {"f32": 1e-8, "f16": 5e-3, "q8_0": 5e-3, "q4_0": 1e-1}


@pytest.fixture
def check(tmp_path, bundle_of, every_format):
    """Runs the kernel tests on a build, then a bundle that this machine has made."""

    def check_build(build, isas, python=(sys.executable,), compiler="gcc", **variables):
        def run(*arguments):
            environment = os.environ | {BUILD_VARIABLE: str(build)} | variables
            result = subprocess.run([*python, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
            assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
            return result.stdout

        best = run("-c", "import tests.npu.cpu.conftest, npu.cpu.library as l; print(l.instruction_sets()[0])")
        assert best.strip() == isas[0]
        folder = Path(__file__).parent
        tests = f"--confcutdir={folder}", *folder.glob("test_*kernels.py"), "-k", " or ".join(isas)
        run("-m", "pytest", "-qx", "-p", "no:cacheprovider", *tests)
        run("-m", "tests.support.replay", bundle_of(every_format), tmp_path / "logits.npz", *isas)
        for kv, tolerance in TOLERANCE.items():
            expected = replay(bundle_of(every_format), "portable", kv)
            assert all(mean_kl(expected, np.load(tmp_path / "logits.npz")[f"{isa} {kv}"]) < tolerance for isa in isas)
        check_rockchip(run, compiler)

    def check_rockchip(run, compiler):
        """The model has biases, and no size that fills a tile."""
        model = TinyModel("qwen2", width=72, heads=3, kv_heads=3, head_size=10).write(tmp_path / "odd.gguf")
        convert(model, tmp_path / "odd", find_board("rk3588"), graphs=False)
        stand_in = build_stand_in(tmp_path, compiler)
        run("-m", "tests.support.rockchip_replay", tmp_path / "odd", stand_in, tmp_path / "rockchip.npz")
        expected, logits = Reference(model).run(rockchip_replay.TOKENS), np.load(tmp_path / "rockchip.npz")
        assert mean_kl(expected, logits["matmul"]) < 0.01 and mean_kl(expected, logits["graphs"]) < 1e-5

    return check_build


def test_under_the_sanitizers(tmp_path, check):
    flags = "-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    runtime = subprocess.check_output([program("gcc"), "-print-file-name=libasan.so"], text=True).strip()
    variables = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
    check(build_kernels(tmp_path, "gcc", *flags), instruction_sets(), **variables)


def test_vnni_through_simde(tmp_path, check):
    if not Path("/usr/include/simde").exists():
        missing("libsimde-dev is not installed")
    shim = "-mavx2", "-include", ROOT / "tests/support/vnni_shim.h", "-w"
    changes = {"file_flags": {"avx_vnni.c": shim, "select.c": shim}, "left_out": ("avx2.c", "avx512_vnni.c")}
    check(build_kernels(tmp_path, program("gcc"), "-O1", "-w", **changes), ["avx-vnni"])


@pytest.fixture(scope="module")
def arm_build(tmp_path_factory):
    if not (ARM_ROOT / "ready").exists():
        missing("there is no Arm Python; run .ci/arm-python")
    return build_kernels(tmp_path_factory.mktemp("arm"), program("aarch64-linux-gnu-gcc"))


@pytest.mark.parametrize(("core", "isa"), [("cortex-a76", "neon-dot"), ("cortex-a72", "neon")])
def test_arm_under_qemu(arm_build, check, core, isa):
    python = program("qemu-aarch64"), "-L", ARM_ROOT, "-cpu", core, ARM_ROOT / "usr/bin/python3"
    variables = {"PYTHONPATH": str(ARM_ROOT / "site"), "PYTHONHOME": str(ARM_ROOT / "usr")}
    check(arm_build, [isa], python, "aarch64-linux-gnu-gcc", **variables)
