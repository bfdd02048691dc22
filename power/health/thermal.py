"""Temperatures from the kernel's thermal zones."""

from pathlib import Path

from boards import sysfs

PLAUSIBLE_CELSIUS = (-60, 200)  # drivers report sentinel values for a sensor that is off


def read_temperatures(root: Path) -> dict[str, float]:
    """Degrees Celsius by zone type."""
    temperatures: dict[str, float] = {}
    for zone in sorted(root.glob("sys/class/thermal/thermal_zone*")):
        name, millidegrees = sysfs.read_text(zone / "type"), sysfs.read_int(zone / "temp")
        if name and millidegrees is not None and PLAUSIBLE_CELSIUS[0] < millidegrees / 1000 < PLAUSIBLE_CELSIUS[1]:
            temperatures[f"{name}-{zone.name}" if name in temperatures else name] = millidegrees / 1000
    return temperatures


def hottest(root: Path) -> float | None:
    return max(read_temperatures(root).values(), default=None)
