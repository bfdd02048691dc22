"""All that the sensors tell, under the names that users see. What none tells is null."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from power.energy import Energy, EnergyMeasurement
from power.health.clocks import Throttling, read_clocks
from power.health.npu_load import NpuLoad
from power.health.thermal import read_temperatures
from power.meters.meter import Scope
from power.monitor import PowerMonitor

LEAST_RATE_SECONDS = 0.5  # loads and throttling are differences, and several readers share them


class Readings(BaseModel):
    power_w: float | None
    idle_power_w: float | None
    estimated_power_w: float | None
    source: str | None
    scope: Scope | None
    temperature_c: float | None  # the hottest zone
    temperatures_c: dict[str, float]
    throttled: bool | None
    clocks_mhz: dict[str, int]
    npu_load: float | None


class Measurements:
    """One piece of work's energy, by the meter and by the owner's calibration."""

    def __init__(self, monitor: PowerMonitor | None, estimate: PowerMonitor | None) -> None:
        self._measured, self._estimated = (each and EnergyMeasurement(each) for each in (monitor, estimate))
        self._all = [each for each in (self._measured, self._estimated) if each]

    def resume(self) -> None:
        for measurement in self._all:
            measurement.resume()

    def pause(self) -> None:
        for measurement in self._all:
            measurement.pause()

    def end_prefill(self) -> None:
        if self._measured:
            self._measured.end_prefill()

    def close(self) -> tuple[Energy | None, float | None]:
        """The measured energy, and the estimated joules."""
        energy, estimated = (each.close() if each else None for each in (self._measured, self._estimated))
        return energy, estimated.joules if estimated else None


class Sensors:
    def __init__(self, root: Path, monitor: PowerMonitor | None, estimate: PowerMonitor | None) -> None:
        self.monitor = monitor
        self.estimate = estimate
        self._root = root
        self._throttling, self._npu = Throttling(root), NpuLoad(root)
        self._lock = threading.Lock()
        self._rates: tuple[bool | None, float | None] = None, None
        self._rates_due = 0.0

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """So that what is drawn meanwhile is not taken for the idle power."""
        measurements = self.measure()
        try:
            yield
        finally:
            measurements.close()

    def measure(self) -> Measurements:
        return Measurements(self.monitor, self.estimate)

    def why_no_power(self) -> str:
        if not self.monitor:
            return "no meter is set, and none that can be read was found on this board; see the `meter` setting"
        cause = self.monitor.meter.why_silent()
        return f"the meter {self.monitor.meter.source} gives no reading" + (f": {cause}" if cause else " just now")

    def read(self) -> Readings:
        monitor, temperatures = self.monitor, read_temperatures(self._root)
        watts = _watts(monitor)
        meter = monitor.meter if monitor and watts is not None else None
        idle_watts = monitor.idle_watts() if monitor and meter else None
        with self._lock:
            if time.monotonic() >= self._rates_due:
                self._rates = self._throttling.read(), self._npu.read()
                self._rates_due = time.monotonic() + LEAST_RATE_SECONDS
        return Readings(
            power_w=watts,
            idle_power_w=idle_watts and round(idle_watts, 3),
            estimated_power_w=_watts(self.estimate),
            source=meter.source if meter else None,
            scope=meter.scope if meter else None,
            temperature_c=max(temperatures.values(), default=None),
            temperatures_c=temperatures,
            throttled=self._rates[0],
            clocks_mhz=read_clocks(self._root),
            npu_load=self._rates[1],
        )


def _watts(monitor: PowerMonitor | None) -> float | None:
    return round(power.watts, 3) if monitor and (power := monitor.power()) else None
