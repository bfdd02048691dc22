"""Compiles the kernels. They are loaded through ctypes, so the build needs no Python headers."""

from pathlib import Path

from setuptools import Extension, setup

KERNELS = Path("npu/cpu/kernels")
# `provision` reads them too. They forbid contraction, so that a loop's vector body and its scalar tail round alike.
FLAGS = (Path(__file__).parent / KERNELS / "flags.txt").read_text().split()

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
    setup(ext_modules=[kernels], options={"bdist_wheel": {"py_limited_api": "cp311"}})
