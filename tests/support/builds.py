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


def build_kernels(folder, compiler, *flags):
    """With the package's own flags, and no warning allowed."""
    setup = runpy.run_path(ROOT / "setup.py")
    command = [compiler, *setup["FLAGS"], "-fPIC", "-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror", *flags]
    sources = sorted((ROOT / setup["KERNELS"]).rglob("*.c"))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda source: subprocess.run([*command, "-c", source], cwd=folder, check=True), sources))
    subprocess.run([*command, "-shared", *folder.glob("*.o"), "-o", folder / "kernels.so", "-lm"], check=True)
    return folder / "kernels.so"
