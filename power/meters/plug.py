"""A smart plug, or anything else that publishes watts over MQTT."""

import json
import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from power.meters.address import Address
from power.meters.counter import Counter
from power.meters.gauge import Gauge
from power.meters.meter import WATTS_PER_UNIT, Clock, Meter, MeterContext, Reading

log = logging.getLogger(__name__)
MAX_PAYLOAD_BYTES = 65_536
STALE_SECONDS = 660  # Tasmota reports every 300 s unless told otherwise
REFRESH_SECONDS = 1
MOST_SUGGESTIONS = 4
WH, KWH = 3600, 3_600_000
MOST_WATTS, LARGEST_STEP_JOULES = 4000, 0.02 * KWH
REBOUND_RISES = 3  # after that many, a total that dipped is taken to go on from its lower value


class Layout(NamedTuple):
    power: str
    total: str | None = None
    joules_per_unit: float = KWH


LAYOUTS = (
    Layout("ENERGY.Power", "ENERGY.Total"),  # Tasmota
    Layout("StatusSNS.ENERGY.Power", "StatusSNS.ENERGY.Total"),
    Layout("apower", "aenergy.total", WH),  # Shelly
    Layout("params.switch:0.apower", "params.switch:0.aenergy.total", WH),
    Layout("params.pm1:0.apower", "params.pm1:0.aenergy.total", WH),
    Layout("act_power"),
    Layout("power", "energy"),  # Zigbee2MQTT
    Layout(""),  # a bare number
)


class _Total:
    """Books the rises of a plug's own total, but not the way back up after a dip."""

    def __init__(self, clock: Clock) -> None:
        self.counter = Counter(clock, MOST_WATTS, LARGEST_STEP_JOULES)
        self.last: float | None = None
        self._before_dip, self._rises = 0.0, 0

    def follow(self, total: float) -> None:
        last, self.last = total if self.last is None else self.last, total
        if total < last:
            self._before_dip, self._rises = max(self._before_dip, last), 0
        elif total > last and self._before_dip:
            # From a true reset, the total climbs from near zero.
            is_rebound, self._rises = total >= self._before_dip / 2 and self._rises < REBOUND_RISES, self._rises + 1
            if total >= self._before_dip or not is_rebound:
                self._before_dip = 0.0
            if is_rebound:
                self.counter.skip_to(total)
        self.counter.follow(total)


class PlugMeter(Meter):
    """A plug reports seldom but measures all the time, so its own total is used where it sends one."""

    may_be_slow = True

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
        self._total = _Total(clock)
        self._may_warn = True
        address.refuse_unknown_options()
        self._unsubscribe = context.subscribe(topic, self._hear)

    def read(self) -> Reading | None:
        reading = self._gauge.read()
        if reading and self._total.last is not None:
            return reading._replace(joules=self._total.counter.joules, is_coarse=True)
        return reading

    def close(self) -> None:
        self._unsubscribe()

    def _hear(self, payload: bytes) -> None:
        try:
            message = json.loads(payload[:MAX_PAYLOAD_BYTES])
        except (ValueError, RecursionError):
            message = None
        for layout in self._layouts:
            if layout.total and (total := _number_at(message, layout.total.split("."))) is not None:
                if self._total.last is None:
                    self._total.counter.joules = self._gauge.joules
                self._total.follow(total * layout.joules_per_unit)
            if (power := _number_at(message, layout.power.split(".") if layout.power else ())) is not None:
                self._gauge.report(power * self._watts_per_unit)
                self._may_warn = False
                return
        if self._may_warn:
            self._may_warn = False
            choices = " or ".join(f"?path={path}" for path in _power_paths(message)[:MOST_SUGGESTIONS]) or "?path=KEY"
            log.warning("%s sends messages without a known power field; add %s to the meter", self.source, choices)


def _power_paths(value: Any, path: str = "", depth: int = 6) -> list[str]:
    """Those that look like a power, such as each channel of a plug that has several."""
    if isinstance(value, dict | list) and depth:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [found for key, item in items for found in _power_paths(item, f"{path}.{key}", depth - 1)]
    is_power = "power" in path.lower() and path.isprintable() and _number_at(value, ()) is not None
    return [path[1:100]] if is_power else []


def _number_at(value: Any, path: Sequence[str]) -> float | None:
    try:
        for key in path:
            value = value[int(key)] if isinstance(value, list) else dict.get(value, key)
        return float(value) if not isinstance(value, bool) and math.isfinite(float(value)) else None
    except (TypeError, ValueError, IndexError, OverflowError):
        return None
