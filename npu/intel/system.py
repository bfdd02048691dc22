"""What a machine needs for Intel's NPU."""

from collections.abc import Iterator
from pathlib import Path

from boards import sysfs
from boards.findings import Finding, device_access, version_at_least

LEAST_DRIVER = "1.28.0"  # the first for Panther Lake
DRIVER_PATTERNS = ("usr/lib/x86_64-linux-gnu/libze_intel_npu.so.*.*", "usr/lib64/libze_intel_npu.so.*.*")


def findings(root: Path) -> Iterator[Finding]:
    if nodes := sorted(root.glob("dev/accel/accel*")):
        yield device_access("NPU device", nodes[0], "group render")
        yield Finding(
            "NPU kernel driver", sysfs.read_text(root / "sys/module/intel_vpu/version") or "of unknown version"
        )
    else:
        remedy = "enable the NPU in the firmware, and boot a recent kernel with intel_vpu; or use --device CPU"
        yield Finding("NPU device", "there is no /dev/accel/accel0", remedy)
    remedy = f"install Intel's linux-npu-driver {LEAST_DRIVER} or later, with its compiler and firmware"
    if libraries := sorted(path for pattern in DRIVER_PATTERNS for path in root.glob(pattern)):
        yield version_at_least("NPU driver", libraries[-1].name.partition(".so.")[2], LEAST_DRIVER, remedy)
    else:
        yield Finding("NPU driver", "libze_intel_npu.so was not found", remedy)
