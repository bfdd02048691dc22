"""Other builds of the kernels, and the means to run Python on them."""

import os
import runpy
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from npu.cpu import library

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edgellm-ci")
ARM_ROOT = CACHE / "arm"
BUILD_VARIABLE = "TEST_KERNEL_BUILD"


def use_named_build():
    if BUILD_VARIABLE in os.environ:
        library.PATH = Path(os.environ[BUILD_VARIABLE])


def build_kernels(folder, compiler, *flags, only_runs=None):
    """With the package's own flags, and no warning allowed.

    `only_runs` names a file of isa/. The others there are then hardly optimised, which saves most of the time.
    """
    setup = runpy.run_path(ROOT / "setup.py")
    command = [compiler, *setup["FLAGS"], "-fPIC", "-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror", *flags]
    sources = sorted((ROOT / setup["KERNELS"]).rglob("*.c"))

    def compile_one(source):
        is_idle = only_runs and source.parent.name == "isa" and source.name != only_runs
        subprocess.run([*command, *["-Og"] * bool(is_idle), "-c", source], cwd=folder, check=True)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(compile_one, sources))
    subprocess.run([*command, "-shared", *folder.glob("*.o"), "-o", folder / "kernels.so", "-lm"], check=True)
    return folder / "kernels.so"
