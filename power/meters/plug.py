"""A smart plug, or anything else that publishes watts over MQTT."""

import json
import logging
import math
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from power.meters.address import MeterAddress
from power.meters.gauge import Gauge
from power.meters.meter import MAX_WATTS, WATTS_PER_UNIT, Clock, Meter, MeterContext, Reading
from power.meters.plug_total import KWH, WH, PlugTotal

log = logging.getLogger(__name__)
MAX_PAYLOAD_BYTES = 65_536
STALE_SECONDS = 660  # Tasmota reports every 300 s unless told otherwise
REFRESH_SECONDS = 1
MOST_SUGGESTIONS = 4


class PayloadLayout(NamedTuple):
    power: str
    total: str | None = None
    joules_per_unit: float = KWH
    is_sparse: bool = False  # it sends its power only on a change, and a fine total every minute


def _layout_at(path: str) -> PayloadLayout:
    """A Shelly's total lies beside its power."""
    is_shelly = path.rpartition(".")[2] == "apower"
    return (
        PayloadLayout(path, path.removesuffix("apower") + "aenergy.total", WH, True)
        if is_shelly
        else PayloadLayout(path)
    )


LAYOUTS = (
    PayloadLayout("ENERGY.Power", "ENERGY.Total"),  # Tasmota
    PayloadLayout("StatusSNS.ENERGY.Power", "StatusSNS.ENERGY.Total"),
    *map(_layout_at, ("apower", "params.switch:0.apower", "params.pm1:0.apower")),
    PayloadLayout("act_power"),
    PayloadLayout("power", "energy"),  # Zigbee2MQTT
    PayloadLayout(""),  # a bare number
)


class _Slope:
    """The power that a total's rise shows, for a plug that has not told its power since we began to listen."""

    def __init__(self, clock: Clock) -> None:
        self.rates: deque[float] = deque(maxlen=2)  # the lower counts, so that one jump does not
        self._clock = clock
        self._last: tuple[float, float] | None = None

    def follow(self, total: float) -> None:
        now = self._clock()
        then, before = self._last or (now, total)
        if self._last and now - then < REFRESH_SECONDS:
            return
        self._last = now, total
        if now > then and 0 <= (watts := (total - before) / (now - then)) <= MAX_WATTS:
            self.rates.append(watts)


class PlugMeter(Meter):
    """A plug reports seldom but measures all the time, so its own total is used where it sends one."""

    may_be_slow = True

    def __init__(self, address: MeterAddress, context: MeterContext) -> None:
        topic, path, clock = address.where, address.text("path"), context.clock
        if not topic or not topic.isprintable() or "#" in topic or "+" in topic:
            raise address.fault("name one plug's topic, as in mqtt:tele/plug/SENSOR")
        if context.subscribe is None:
            raise address.fault("MQTT is off; give a broker")
        self.source, self.scope = str(address), address.scope("wall")
        self._layouts = [_layout_at(path)] if path else LAYOUTS
        self._watts_per_unit = WATTS_PER_UNIT[address.choice("unit", WATTS_PER_UNIT, "W")]
        stale_seconds = address.whole("stale", STALE_SECONDS, 1, 86_400)
        self._gauge = Gauge(clock, stale_seconds, REFRESH_SECONDS)
        self._total, self._slope = PlugTotal(self.source, clock, stale_seconds), _Slope(clock)
        self._told_watts: float | None = None
        self._joules = 0.0  # the last reading's
        self._lock = threading.Lock()
        self._may_warn = True
        self._complaint: str | None = None  # about messages that hold no known power
        self._clock, self._stale_seconds, self._heard_at = clock, stale_seconds, clock()
        address.refuse_unknown_options()
        self._unsubscribe = context.subscribe(topic, self._hear)

    def read(self) -> Reading | None:
        with self._lock:
            reading = self._gauge.read()
            if reading and self._total.is_sent:
                self._joules = max(self._joules, self._total.joules)
                return reading._replace(joules=self._joules, is_coarse=True)
            self._joules = reading.joules if reading else self._joules
            return reading

    def why_silent(self) -> str | None:
        seconds = self._clock() - self._heard_at
        silence = f"no power has come for {seconds / 60:.0f} min; check the plug, its topic and the broker"
        return f"it {self._complaint}" if self._complaint else silence if seconds > self._stale_seconds else None

    def close(self) -> None:
        self._unsubscribe()

    def _hear(self, payload: bytes) -> None:
        try:
            message = json.loads(payload[:MAX_PAYLOAD_BYTES])
        except (ValueError, RecursionError):
            message = None
        for layout in self._layouts:
            total = _number_at(message, layout.total.split(".")) if layout.total else None
            power = _number_at(message, layout.power.split(".") if layout.power else ())
            if power is not None or total is not None:
                with self._lock:
                    watts = None if power is None else abs(power) * self._watts_per_unit
                    self._note(watts, None if total is None else total * layout.joules_per_unit, layout.is_sparse)
            if power is not None or (total is not None and layout.is_sparse):
                self._may_warn, self._complaint, self._heard_at = False, None, self._clock()
                return
        paths = _power_paths(message)[:MOST_SUGGESTIONS] if self._may_warn else []
        is_other_event = not paths and isinstance(message, dict) and "method" in message  # a Shelly's, on one topic
        if self._may_warn and not is_other_event:
            self._may_warn = False
            choices = " or ".join(f"?path={path}" for path in paths) or "?path=KEY"
            self._complaint = f"sends messages without a known power field; add {choices} to the meter"
            log.warning("%s %s", self.source, self._complaint)

    def _note(self, watts: float | None, total: float | None, is_sparse: bool) -> None:
        watts = watts if watts is not None and watts <= MAX_WATTS else None
        total = total if total is not None and math.isfinite(total) else None
        if watts is not None:
            self._told_watts = watts
        elif total is not None and is_sparse:
            if self._told_watts is None or not self._gauge.read():  # it may have changed while the plug was silent
                return self._note_lone_total(total)
            watts = self._told_watts
        if watts is not None:
            self._gauge.report(watts)
            self._total.note_power(watts)
        if total is not None:
            self._total.note_total(total)
        return None

    def _note_lone_total(self, total: float) -> None:
        """A first rate is shown, but nothing is booked until a second bears it out."""
        self._told_watts = None
        self._slope.follow(total)
        rates, is_borne_out = self._slope.rates, len(self._slope.rates) > 1
        if rates:
            self._gauge.report(min(rates))
        if is_borne_out:
            self._total.note_power(min(rates))
            self._total.note_total(total)
        else:
            self._total.start_from(total)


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
