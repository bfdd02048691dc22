"""Finds the on-board meter that sees the most."""

from pathlib import Path

from power.meters.hwmon import HwmonMeter
from power.meters.meter import Meter
from power.meters.rapl import RaplMeter


def find_meter(root: Path) -> Meter | None:
    return HwmonMeter.find(root) or RaplMeter.find(root)
