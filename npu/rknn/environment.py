"""rknn-toolkit2's own Python environment. Its pins clash with ours, and its licence forbids shipping it."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from common.errors import DeviceMissing, UserError

TOOLKIT_VERSION = "2.5.0"
FOLDER_VARIABLE = "EDGELLM_RKNN_TOOLKIT"
TORCH = "torch==2.13.0+cpu"  # only its import is needed, and the usual build brings gigabytes of CUDA
TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
LIBRARIES = (
    *("numpy==1.26.4", "protobuf==4.25.4", "onnx==1.18.0", "onnxruntime", "scipy", "psutil", "ruamel.yaml", "tqdm"),
    *("opencv-python-headless<4.12", "fast-histogram"),
    "setuptools==80.9.0",  # the last with pkg_resources
)


def toolkit_folder() -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return Path(os.environ.get(FOLDER_VARIABLE) or data / f"edgellm/rknn-toolkit-{TOOLKIT_VERSION}").absolute()


def is_installed() -> bool:
    return _mark().exists()


def toolkit_python() -> Path:
    if not is_installed():
        raise DeviceMissing("Rockchip's toolkit is not set up; run `edgellm setup rknn`, or use the cpu target")
    return toolkit_folder() / "bin/python"


def install() -> None:
    """A run that was cut short is simply repeated."""
    if platform.machine() != "x86_64" or sys.version_info >= (3, 13):
        raise UserError("Rockchip's toolkit needs x86-64 and Python 3.11 or 3.12; convert on such a machine")
    python = toolkit_folder() / "bin/python"
    pip: list[str | Path] = [python, "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    _run("making the environment", sys.executable, "-m", "venv", toolkit_folder())
    _run("installing the toolkit", *pip, "--no-deps", f"rknn-toolkit2=={TOOLKIT_VERSION}")
    try:
        _run("installing torch", *pip, TORCH)
    except UserError:
        _run("installing torch", *pip, TORCH, "--index-url", TORCH_INDEX)
    _run("installing its libraries", *pip, *LIBRARIES)
    _run("trying the toolkit", python, "-I", "-c", "from rknn.api import RKNN; RKNN()")
    _mark().touch()


def _mark() -> Path:
    return toolkit_folder() / f"edgellm-{TOOLKIT_VERSION}.ready"


def _run(step: str, *command: str | Path) -> None:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if result.returncode:
        cause = (result.stdout.strip().splitlines() or ["no message"])[-1]
        raise UserError(f"{step} failed: {cause:.300}; check the network and the disk, and run it again")
