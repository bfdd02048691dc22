"""Packs the running edgellm as a wheel for a board, with the kernels compiled for it. No checkout is needed."""

import base64
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from common.errors import UserError
from npu.cpu import library

INSTALLED = Path(__file__).parents[2]
PACKAGES = ("boards", "common", "converters", "edge", "npu", "power")
KERNELS = library.PATH.with_name("kernels")


def own_metadata() -> bytes:
    ours = metadata.distribution("edgellm")
    return (ours.read_text("METADATA") or ours.read_text("PKG-INFO") or "").encode()


def build_wheel(machine: str, folder: Path) -> Path:
    """The same sources give the same bytes."""
    name, tag = f"edgellm-{metadata.version('edgellm')}", f"cp311-abi3-linux_{machine}"
    files = {str(path.relative_to(INSTALLED)): path.read_bytes() for path in _own_files()}
    files[f"npu/cpu/{library.PATH.name}"] = _kernels(machine)
    about = {
        "METADATA": own_metadata(),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: edgellm\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
        "entry_points.txt": (metadata.distribution("edgellm").read_text("entry_points.txt") or "").encode(),
    }
    files |= {f"{name}.dist-info/{key}": data for key, data in about.items()}
    record = f"{name}.dist-info/RECORD"
    lines = [f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in sorted(files.items())]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()
    with zipfile.ZipFile(wheel := folder / f"{name}-{tag}.whl", "w") as archive:
        for path, data in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED)
    return wheel


def _own_files() -> Iterator[Path]:
    for package in PACKAGES:
        for folder, _, names in os.walk(INSTALLED / package, followlinks=True):
            yield from (Path(folder, name) for name in names if not name.endswith((".pyc", ".so")))


def _kernels(machine: str) -> bytes:
    if machine == platform.machine():
        library.load_library()
        return library.PATH.read_bytes()
    compiler = f"{machine}-linux-gnu-gcc"
    if not shutil.which(compiler):
        remedy = f"apt-get install gcc-{machine.replace('_', '-')}-linux-gnu"
        raise UserError(f"the kernels must be compiled for {machine}, and {compiler} is missing; run `{remedy}`")
    sources = sorted(str(path.relative_to(KERNELS)) for path in KERNELS.rglob("*.c"))
    with tempfile.TemporaryDirectory() as scratch:
        command = [compiler, "@flags.txt", "-fPIC", "-shared", *sources, "-lm", "-o", f"{scratch}/kernels.so"]
        result = subprocess.run(command, cwd=KERNELS, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise UserError(f"{compiler} failed: {result.stderr:.300}; check that it has a C library for {machine}")
        return Path(scratch, "kernels.so").read_bytes()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
