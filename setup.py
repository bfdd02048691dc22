"""Compiles the kernels. They are loaded through ctypes, so the build needs no Python headers."""

from pathlib import Path

from setuptools import Extension, setup

KERNELS = Path("npu/cpu/kernels")
# No contraction, so that a loop's vector body and its scalar tail round alike.
FLAGS = "-std=c11 -O3 -g0 -pthread -fvisibility=hidden -ffp-contract=off -fno-math-errno -fno-trapping-math".split()  # noqa: SIM905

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
