"""INA current monitors on the board's supply."""

from pathlib import Path

from boards import sysfs
from power.meters.meter import Reading, Scope

# Other hwmon power files belong to one device, or show a USB-PD contract and not consumption.
CHIPS = ("ina219", "ina226", "ina3221")


class HwmonMeter:
    scope: Scope = "board"

    def __init__(self, folder: Path, chip: str) -> None:
        self.source = f"hwmon:{chip}"
        self._folder = folder

    @classmethod
    def find(cls, root: Path) -> "HwmonMeter | None":
        for folder in sorted(root.glob("sys/class/hwmon/hwmon*")):
            if (chip := sysfs.read_text(folder / "name") or "") in CHIPS:
                return cls(folder, chip)
        return None

    def read(self) -> Reading | None:
        if (microwatts := sysfs.read_int(self._folder / "power1_input")) is not None:
            return Reading(watts=abs(microwatts) / 1e6)
        if self.source != "hwmon:ina3221":
            return None
        # It has no power file. Its other channels are often rails fed by the first, so they are not added.
        millivolts, milliamps = (sysfs.read_int(self._folder / name) for name in ("in1_input", "curr1_input"))
        return None if millivolts is None or milliamps is None else Reading(watts=abs(millivolts * milliamps) / 1e6)
