"""A smart plug, or anything else that publishes watts over MQTT."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from power.meters.address import Address
from power.meters.counter import Counter
from power.meters.gauge import Gauge
from power.meters.meter import WATTS_PER_UNIT, Meter, MeterContext, Reading

MAX_PAYLOAD_BYTES = 65_536
STALE_SECONDS = 660  # Tasmota reports every 300 s unless told otherwise
REFRESH_SECONDS = 1
WH, KWH = 3600, 3_600_000
MOST_WATTS, LARGEST_STEP_JOULES = 4000, 0.02 * KWH


class Layout(NamedTuple):
    power: str
    total: str | None = None
    joules_per_unit: float = KWH


LAYOUTS = (
    Layout("ENERGY.Power", "ENERGY.Total"),  # Tasmota
    Layout("StatusSNS.ENERGY.Power", "StatusSNS.ENERGY.Total"),
    Layout("apower", "aenergy.total", WH),  # Shelly
    Layout("params.switch:0.apower", "params.switch:0.aenergy.total", WH),
    Layout("power", "energy"),  # Zigbee2MQTT
    Layout(""),  # a bare number
)


class PlugMeter(Meter):
    """A plug reports seldom but measures all the time, so its own total is used where it sends one."""

    def __init__(self, address: Address, context: MeterContext) -> None:
        topic, path, clock = address.where, address.text("path"), context.clock
        if not topic or not topic.isprintable() or "#" in topic or "+" in topic:
            raise address.fault("name one plug's topic, as in mqtt:tele/plug/SENSOR")
        if context.subscribe is None:
            raise address.fault("MQTT is off; give a broker")
        self.source, self.scope = str(address), address.scope("wall")
        self._layouts = [Layout(path)] if path else LAYOUTS
        self._watts_per_unit = WATTS_PER_UNIT[address.choice("unit", WATTS_PER_UNIT, "W")]
        self._gauge = Gauge(clock, address.whole("stale", STALE_SECONDS, 1, 86_400), REFRESH_SECONDS)
        self._counter = Counter(clock, MOST_WATTS, LARGEST_STEP_JOULES)
        self._has_total = False
        address.refuse_unknown_options()
        self._unsubscribe = context.subscribe(topic, self._hear)

    def read(self) -> Reading | None:
        reading = self._gauge.read()
        if reading and self._has_total:
            return reading._replace(joules=self._counter.joules, is_coarse=True)
        return reading

    def close(self) -> None:
        self._unsubscribe()

    def _hear(self, payload: bytes) -> None:
        try:
            message = json.loads(payload[:MAX_PAYLOAD_BYTES])
        except (ValueError, RecursionError):
            return
        for layout in self._layouts:
            if layout.total and (total := _number_at(message, layout.total.split("."))) is not None:
                if not self._has_total:
                    self._counter.joules = self._gauge.joules
                self._counter.follow(total * layout.joules_per_unit)
                self._has_total = True
            if (power := _number_at(message, layout.power.split(".") if layout.power else ())) is not None:
                self._gauge.report(power * self._watts_per_unit)
                return


def _number_at(value: Any, path: Sequence[str]) -> float | None:
    try:
        for key in path:
            value = value[int(key)] if isinstance(value, list) else dict.get(value, key)
        return float(value) if not isinstance(value, bool) and math.isfinite(float(value)) else None
    except (TypeError, ValueError, IndexError, OverflowError):
        return None
