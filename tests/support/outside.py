"""What tests need from outside the checkout. They skip without it, and in CI they fail."""

import os
import shutil
from pathlib import Path

import pytest

from npu.rknn import environment

SHARED = Path(__file__).resolve().parents[3] / "shared"


def has_shared():
    """Without it, some tests use data of our own. CI must not, so there it counts as present."""
    return SHARED.exists() or bool(os.environ.get("CI"))


def shared(name):
    if not (SHARED / name).exists():
        missing(f"../shared/{name} is absent")
    return SHARED / name


def from_shared(cases):
    """Parameters that each need ../shared. Without it, the first stands for all, as one skip."""
    return [*cases] if has_shared() else [*cases][:1]


def missing(reason):
    """CI installs everything, so there a skip would hide a fault."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_rknn_toolkit():
    if not environment.is_installed():
        missing("Rockchip's toolkit is not set up; run `edgellm setup rknn`")


def has_program(name):
    """As with `has_shared`, in CI it counts as present."""
    return bool(_find(name) or os.environ.get("CI"))


def program(name):
    return _find(name) or missing(f"{name} is not installed")


def _find(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
