"""Compiles the kernels. They are loaded through ctypes, so the build needs no Python headers."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("npu/cpu/kernels")
# `provision` reads them too. They forbid contraction, so that a loop's vector body and its scalar tail round alike.
FLAGS = (Path(__file__).parent / KERNELS / "flags.txt").read_text().split()
COMPILERS = min(os.cpu_count() or 1, 4)  # at once; a small board has more cores than memory for them


class ParallelBuild(build_ext):
    """Compiles the sources side by side, which setuptools does only for whole extensions."""

    def build_extensions(self) -> None:
        compile_in_turn = self.compiler.compile

        def compile_at_once(sources: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor(COMPILERS) as threads:
                return list(threads.map(lambda source: compile_in_turn([source], **options)[0], sources))

        self.compiler.compile = compile_at_once
        super().build_extensions()


if __name__ == "__main__":
    kernels = Extension(
        "npu.cpu._kernels",
        sources=sorted(map(str, KERNELS.rglob("*.c"))),
        depends=sorted(map(str, KERNELS.rglob("*.h"))),
        extra_compile_args=FLAGS,
        libraries=["m", "pthread"],
        py_limited_api=True,
        optional=True,  # without a compiler, the package falls back on OpenVINO
    )
    options = {"bdist_wheel": {"py_limited_api": "cp311"}}
    setup(ext_modules=[kernels], cmdclass={"build_ext": ParallelBuild}, options=options)
