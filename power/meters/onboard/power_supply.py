"""A power-management chip's input, or a battery while it feeds the board."""

from pathlib import Path

from boards import sysfs
from power.meters.address import MeterAddress
from power.meters.gauge import Gauge
from power.meters.meter import Meter, MeterContext, Reading

CONTRACTS = ("tcpm-source-psy", "ucsi-source-psy")  # they show what USB-PD has agreed, not what is drawn
STALE_SECONDS, REFRESH_SECONDS = 5, 1


class PowerSupplyMeter(Meter):
    def __init__(self, address: MeterAddress, context: MeterContext) -> None:
        self.scope = address.scope("board")
        self._gauge = Gauge(context.clock, STALE_SECONDS, REFRESH_SECONDS)
        folders = filter(_measures_the_board, sorted(context.root.glob("sys/class/power_supply/*")))
        usable = [folder for folder in folders if address.where in ("", folder.name)]
        if not usable:
            raise address.fault("found none in /sys/class/power_supply that measures what the board draws")
        self._folder = min(usable, key=lambda folder: (not _is_feeding(folder), _is_battery(folder)))
        self.source = f"power-supply:{self._folder.name}"

    def read(self) -> Reading | None:
        self._gauge.report(_watts(self._folder) if _is_feeding(self._folder) else None)
        return self._gauge.read()

    def why_silent(self) -> str | None:
        if not _is_feeding(self._folder):
            return "it is not feeding the board now"
        return f"{self._folder} tells no power; check its driver" if _watts(self._folder) is None else None


def _measures_the_board(folder: Path) -> bool:
    is_a_peripheral = sysfs.read_text(folder / "scope") == "Device"
    return not (folder.name.startswith(CONTRACTS) or is_a_peripheral) and _watts(folder) is not None


def _is_battery(folder: Path) -> bool:
    return sysfs.read_text(folder / "type") == "Battery"


def _is_feeding(folder: Path) -> bool:
    if _is_battery(folder):
        return sysfs.read_text(folder / "status") == "Discharging"
    return sysfs.read_int(folder / "online") != 0


def _watts(folder: Path) -> float | None:
    watts = sysfs.read_product(folder, ["power_now"], 1e-6)
    return sysfs.read_product(folder, ["voltage_now", "current_now"], 1e-12) if watts is None else watts
