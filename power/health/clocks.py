"""The present clock rates, and whether heat holds them down."""

from pathlib import Path

from boards import sysfs

CLOCK_FILES = (  # the folders, their file, and its unit in MHz
    ("sys/devices/system/cpu/cpufreq/policy*", "scaling_cur_freq", 1e-3),
    ("sys/class/devfreq/*", "cur_freq", 1e-6),
    ("sys/bus/pci/drivers/intel_vpu/*:*", "npu_current_frequency_mhz", 1),
)
SLOWING_DEVICES = ("cpufreq", "devfreq", "thermal-cpufreq", "thermal-devfreq", "Processor", "intel_powerclamp")


def read_clocks(root: Path) -> dict[str, int]:
    """MHz, for each CPU cluster by its first core, and for the NPU, GPU and memory."""
    clocks = {}
    for pattern, name, unit in CLOCK_FILES:
        for folder in sorted(root.glob(pattern)):
            if (rate := sysfs.read_product(folder, [name], unit)) is not None:
                label = "npu" if name.startswith("npu") else folder.name.replace("policy", "cpu").rpartition(".")[2]
                clocks[label] = round(rate)
    return clocks


class Throttling:
    def __init__(self, root: Path) -> None:
        devices = root.glob("sys/class/thermal/cooling_device*")
        slowing = (each for each in devices if (sysfs.read_text(each / "type") or "").startswith(SLOWING_DEVICES))
        self._states = [device / "cur_state" for device in slowing]  # a fan that turns is no throttling
        self._counts = list(root.glob("sys/devices/system/cpu/cpu*/thermal_throttle/*_throttle_count"))
        self._events = self._count_events()

    def read(self) -> bool | None:
        """Whether the kernel slows the board now, or Intel's processor has slowed itself since the last call."""
        before, self._events = self._events, self._count_events()
        states = [state for path in self._states if (state := sysfs.read_int(path)) is not None]
        if not (states or self._counts):
            return None
        return self._events > before or any(state > 0 for state in states)

    def _count_events(self) -> int:
        return sum(sysfs.read_int(path) or 0 for path in self._counts)
