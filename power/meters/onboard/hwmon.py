"""INA current monitors on the board's supply."""

from boards import sysfs
from power.meters.address import MeterAddress
from power.meters.gauge import Gauge
from power.meters.meter import Meter, MeterContext, Reading, why_unreadable

# Other hwmon power files belong to one device, or show a USB-PD contract and not consumption.
CHIPS = ("ina219", "ina226", "ina3221")
STALE_SECONDS = 5


class HwmonMeter(Meter):
    """It is named by its chip or its bus address, since the folders' numbers change between boots."""

    def __init__(self, address: MeterAddress, context: MeterContext) -> None:
        self.scope = address.scope("board")
        # An INA3221's other channels are often rails fed by the first, so they are not added.
        channel = address.whole("channel", 1, 1, 3)
        for folder in sorted(context.root.glob("sys/class/hwmon/hwmon*")):
            chip = sysfs.read_text(folder / "name")
            if chip in CHIPS and address.where.lower() in ("", chip, (folder / "device").resolve().name):
                self.source, self._folder = f"hwmon:{chip}", folder
                self._names = [f"in{channel}_input", f"curr{channel}_input"] if chip == "ina3221" else ["power1_input"]
                refresh_seconds = (sysfs.read_int(folder / "update_interval") or 0) / 1000
                self._gauge = Gauge(context.clock, STALE_SECONDS, refresh_seconds)
                return
        raise address.fault(f"found none in /sys/class/hwmon; the chips that work are {', '.join(CHIPS)}")

    def read(self) -> Reading | None:
        self._gauge.report(sysfs.read_product(self._folder, self._names, 1e-6))
        return self._gauge.read()

    def why_silent(self) -> str | None:
        return why_unreadable(self._folder / name for name in self._names)
