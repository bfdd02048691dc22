"""What a machine needs for Intel's NPU and GPU."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from boards import sysfs
from boards.findings import Finding, device_access, version_at_least

AUTO = "AUTO"  # the device that stands for all that are ready
NPU_NODES, INTEL = "dev/accel/accel*", "0x8086"
LEAST_DRIVER = "1.28.0"  # the first for Panther Lake
LIBRARY_FOLDERS = ("usr/lib/x86_64-linux-gnu", "usr/lib64", "usr/lib", "usr/local/lib", "usr/local/lib64")
# OpenVINO's wheel has no compiler, so it uses the driver's, whose name depends on the release.
COMPILERS = ("libnpu_driver_compiler.so", "libopenvino_intel_npu_compiler.so")


def findings(root: Path, size: object = None) -> Iterator[Finding]:
    """For `doctor`. The GPU is optional, so what it lacks is no fault."""
    yield from npu_findings(root)
    for each in gpu_findings(root):
        yield Finding(each.name, f"{each.value}; to use the GPU, {each.remedy}") if each.remedy else each


def has_npu(root: Path) -> bool:
    return any(root.glob(NPU_NODES))


def npu_fault(root: Path) -> str | None:
    """Why an NPU that is there cannot be used."""
    lacks = [f"{each.name}: {each.value}; {each.remedy}" for each in npu_findings(root) if each.remedy]
    return lacks[0] if lacks and has_npu(root) else None


def has_accelerator(root: Path) -> bool:
    """One that is ready, as far as can be seen without loading OpenVINO."""
    return any(pairings(root))


def pairings(root: Path) -> Iterator[str]:
    """Each device that is ready, with the CPU decoding and alone."""
    for name, found in ("NPU", npu_findings), ("GPU", gpu_findings):
        if not any(each.remedy for each in found(root)):
            yield from (f"{name}+CPU", f"{name}+{name}")


def gpu_findings(root: Path) -> Iterator[Finding]:
    cards = sorted(root.glob("sys/class/drm/renderD*"))
    if ours := [each.name for each in cards if sysfs.read_text(each / "device/vendor") == INTEL]:
        yield device_access("GPU device", root / "dev/dri" / ours[0], "group render")
    else:
        yield Finding("GPU device", "there is none of Intel's", "boot a kernel whose xe driver knows it")
    remedy = "install Intel's compute runtime: intel-opencl-icd, of a release that knows this processor"
    if drivers := sorted(root.glob("etc/OpenCL/vendors/intel*.icd")):
        yield Finding("GPU runtime", sysfs.read_text(drivers[0]) or drivers[0].name)
    else:
        yield Finding("GPU runtime", "OpenCL has no driver of Intel's", remedy)
    yield _library("OpenCL loader", root, ["libOpenCL.so.1"], "install the package ocl-icd-libopencl1")


def npu_findings(root: Path) -> Iterator[Finding]:
    if nodes := sorted(root.glob(NPU_NODES)):
        yield device_access("NPU device", nodes[0], "group render")
        yield Finding(
            "NPU kernel driver", sysfs.read_text(root / "sys/module/intel_vpu/version") or "of unknown version"
        )
    else:
        remedy = "enable the NPU in the firmware, and boot a recent kernel with intel_vpu; or use --device CPU"
        yield Finding("NPU device", "there is no /dev/accel/accel0", remedy)
    remedy = f"install Intel's linux-npu-driver {LEAST_DRIVER} or later, with its compiler and firmware"
    if libraries := _libraries(root, "libze_intel_npu.so.*.*"):
        yield version_at_least("NPU driver", libraries[-1].name.partition(".so.")[2], LEAST_DRIVER, remedy)
    else:
        yield Finding("NPU driver", "libze_intel_npu.so was not found", remedy)
    yield _library("Level Zero loader", root, ["libze_loader.so.1"], "install the package libze1, or level-zero")
    yield _library("NPU compiler", root, COMPILERS, "install intel-driver-compiler-npu, of the driver's own release")


def _library(subject: str, root: Path, names: Sequence[str], remedy: str) -> Finding:
    found = [path for name in names for path in _libraries(root, name) if path.exists()]
    if not found:
        return Finding(subject, f"{' or '.join(names)} was not found", remedy)
    return Finding(subject, found[0].resolve().name)  # the link's target has the version


def _libraries(root: Path, pattern: str) -> list[Path]:
    return sorted(path for folder in LIBRARY_FOLDERS for path in (root / folder).glob(pattern))
