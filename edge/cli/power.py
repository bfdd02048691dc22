"""`edgellm power`"""

import time
from typing import Annotated

from typer import Option

from common.errors import UserError
from edge.cli import options
from edge.daemon.sensors import open_sensors
from edge.settings import load_settings
from power.readings import Readings

INTERVAL_SECONDS = 1.0


def power(
    meter: options.Meter = None,
    once: Annotated[bool, Option("--once", help="Print one reading.")] = False,
    timeout: Annotated[float, Option(min=0, help="With --once, the seconds to wait for the meter.")] = 15,
    config: options.Config = None,
    mqtt: options.Mqtt = None,
    as_json: options.AsJson = False,
) -> None:
    """Show watts, temperatures, clocks and the NPU's load, every second."""
    settings, deadline = load_settings(config, meter=meter, mqtt=mqtt), time.monotonic() + timeout
    with open_sensors(settings) as sensors:
        while True:
            time.sleep(INTERVAL_SECONDS)
            readings = sensors.read()
            if once and sensors.monitor and readings.power_w is None:
                if time.monotonic() < deadline:
                    continue
                if settings.meter != "auto":
                    cause = sensors.monitor.meter.why_silent() or "check it, or raise --timeout"
                    raise UserError(f"no reading from {settings.meter} in {timeout:g} s; {cause}")
            print(readings.model_dump_json() if as_json else _as_line(readings), flush=True)
            if once:
                return


def _as_line(readings: Readings) -> str:
    fields = {"power_w": "unknown"} | readings.model_dump(exclude_none=True, exclude={"temperatures_c", "clocks_mhz"})
    fields |= {f"clocks_mhz.{name}": rate for name, rate in readings.clocks_mhz.items()}
    return "  ".join(f"{name}={value}" for name, value in fields.items())
