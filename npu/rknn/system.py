"""What a board needs for its NPU, found out before anything is loaded."""

import contextlib
import importlib.util
import re
import resource
from collections.abc import Iterator
from pathlib import Path

from boards import sysfs
from boards.findings import Finding, device_access, version_at_least
from boards.profile import find_board
from npu.footprint import ModelSize
from npu.rknn.environment import TOOLKIT_VERSION
from npu.rknn.matmul.abi import MAX_CORES
from npu.rknn.placement import place_int8

LEAST_DRIVER = "0.9.7"
LEAST_MATMUL_RUNTIME = "2.3.2"
GRAPH_DESCRIPTORS = 8192  # each graph holds several
USUAL_DESCRIPTORS = 16_384  # for the int8 contexts of a model of 4B, where no model is named
SPARE_DESCRIPTORS = 512  # for shared buffers, sockets and files
LIBRARY_FOLDERS = ("usr/lib", "usr/lib64", "usr/lib/aarch64-linux-gnu")
DRIVER_FILES = ("sys/module/rknpu/version", "proc/rknpu/version", "sys/kernel/debug/rknpu/version")
VENDOR_KERNEL = "boot Rockchip's vendor kernel (in Armbian, the `vendor` branch)"


def findings(root: Path, size: ModelSize | None = None) -> Iterator[Finding]:
    """For `doctor`. The graphs are optional, so what only they lack is no fault."""
    count = USUAL_DESCRIPTORS
    if size and size.offloads:
        cores = find_board(None, root).npu_cores or MAX_CORES
        count = SPARE_DESCRIPTORS + sum(
            each.descriptors(cores) for each in place_int8(size.spec, size.offloads, size.use)
        )
    needed = [*matmul_findings(root), _descriptors(count)]
    yield from needed
    known = {finding.name for finding in needed if finding.remedy}
    lacks = [each for each in graph_findings(root) if each.remedy and each.name not in known]
    yield Finding("fp16 graphs", "; ".join(f"{each.name}: {each.value}" for each in lacks) or "nothing more is needed")


def matmul_findings(root: Path, chip: str | None = None) -> Iterator[Finding]:
    return _board_findings(root, chip, LEAST_MATMUL_RUNTIME)


def graph_findings(root: Path, chip: str | None = None, toolkit_version: str = TOOLKIT_VERSION) -> Iterator[Finding]:
    yield from _board_findings(root, chip, toolkit_version)
    yield _descriptors(GRAPH_DESCRIPTORS)
    if importlib.util.find_spec("rknnlite"):
        yield Finding("rknn-toolkit-lite2", "installed")
    else:
        remedy = 'with Python 3.11 or 3.12, run `pip install ".[rknn]"` in the edgellm folder'
        yield Finding("rknn-toolkit-lite2", "not installed", remedy)


def find_runtime(root: Path) -> Path | None:
    return next((path for folder in LIBRARY_FOLDERS if (path := root / folder / "librknnrt.so").is_file()), None)


def runtime_version(library: Path) -> str | None:
    with contextlib.suppress(OSError):
        if version := re.search(rb"librknnrt version: (\d+\.\d+\.\d+)", library.read_bytes()):
            return version[1].decode()
    return None


def raise_descriptor_limit() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    return limit


def more_descriptors(count: int) -> str:
    return f"raise it to {count} or more (`ulimit -Hn`, or LimitNOFILE in systemd)"


def _board_findings(root: Path, chip: str | None, least_runtime: str) -> Iterator[Finding]:
    board = find_board(None, root).name
    if chip and chip != board:
        remedy = "convert it again with this board's --board, or use --device CPU or --device simulator"
        yield Finding("NPU", f"the bundle is for {chip}, and this board is {board}", remedy)
    yield _device(root)
    for name in DRIVER_FILES:
        if version := re.search(r"\d+\.\d+\.\d+", sysfs.read_text(root / name) or ""):
            yield check_driver(version[0])
            break
    yield _runtime(root, least_runtime)


def check_driver(version: str) -> Finding:
    return version_at_least("NPU driver", version, LEAST_DRIVER, "update the board's vendor kernel")


def _device(root: Path) -> Finding:
    if nodes := [*root.glob("dev/dri/by-path/platform-*.npu-render"), *root.glob("dev/rknpu")]:
        return device_access("NPU device", nodes[0], "groups render and video")
    if any(root.glob("dev/accel/accel*")):
        return Finding("NPU device", "the mainline kernel's rocket driver cannot serve librknnrt.so", VENDOR_KERNEL)
    return Finding("NPU device", "no rknpu driver is loaded", VENDOR_KERNEL)


def _runtime(root: Path, least: str) -> Finding:
    remedy = f"copy librknnrt.so {least} or later from Rockchip's rknn-toolkit2 repository to /usr/lib"
    if not (library := find_runtime(root)):
        return Finding("librknnrt.so", "not found", remedy)
    if not (version := runtime_version(library)):
        return Finding("librknnrt.so", "of unknown version")
    return version_at_least("librknnrt.so", version, least, remedy)


def _descriptors(needed: int) -> Finding:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if 0 <= limit < needed:
        return Finding("Open-file limit", str(limit), more_descriptors(needed))
    return Finding("Open-file limit", f"{limit}, and {needed} are needed")
