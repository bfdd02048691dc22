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


def build_kernels(folder, compiler, *flags, file_flags=None, left_out=()):
    """With the package's own flags, and no warning allowed. The last two go by the sources' file names."""
    setup = runpy.run_path(ROOT / "setup.py")
    command = [compiler, *setup["FLAGS"], "-fPIC", "-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror", *flags]
    sources = sorted(path for path in (ROOT / setup["KERNELS"]).rglob("*.c") if path.name not in left_out)

    def compile_one(source):
        subprocess.run([*command, *(file_flags or {}).get(source.name, ()), "-c", source], cwd=folder, check=True)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(compile_one, sources))
    subprocess.run([*command, "-shared", *folder.glob("*.o"), "-o", folder / "kernels.so", "-lm"], check=True)
    return folder / "kernels.so"
