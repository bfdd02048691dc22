"""Books a plug's own total as far as the plug's power bears it out, and otherwise that power."""

import logging
import math
from dataclasses import dataclass

from power.meters.meter import Clock

log = logging.getLogger(__name__)
WH, KWH = 3600, 3_600_000
STEP_JOULES = 0.01 * KWH  # most totals are rounded to it, or finer
TOLERANCE = 2  # a factor, for the load that a plug does not report between two messages
ROUNDING_WATTS = 0.5
WARNING_SECONDS = 86_400


@dataclass
class _Stretch:
    """What the power says of the time since the total last moved, in joules."""

    held: float = 0.0  # each report holds until the next, or until it is stale
    bridged: float = 0.0  # the same, through any silence
    least: float = 0.0
    most: float = 0.0


class PlugTotal:
    """The total sees the load between two reports, so it counts from one rise that fits the power to the next."""

    def __init__(self, source: str, clock: Clock, stale_seconds: float) -> None:
        self._source = source
        self._clock = clock
        self._stale_seconds = stale_seconds
        self._booked, self._stretch = 0.0, _Stretch()
        self._watts, self._reported_at = 0.0, clock()
        self._total: float | None = None
        self._total_at = clock()
        self._has_moved = self._is_trusted = False
        # How far rounding may yet put the total above `most`, and below `least`. Only rises that fit earn it.
        self._room_above = self._room_below = 0.0
        self._warning_due = -math.inf

    @property
    def joules(self) -> float:
        """It never falls."""
        return self._booked + (0 if self._is_trusted else self._stretch.held)

    @property
    def is_sent(self) -> bool:
        return self._total is not None

    def note_power(self, watts: float) -> None:
        now, stretch = self._clock(), self._stretch
        seconds = now - self._reported_at
        stretch.held += self._watts * min(seconds, self._stale_seconds)
        stretch.bridged += self._watts * seconds
        stretch.least += min(self._watts, watts) * min(seconds, self._stale_seconds) / TOLERANCE
        stretch.most += (max(self._watts, watts) + ROUNDING_WATTS) * seconds * TOLERANCE
        self._watts, self._reported_at = watts, now
        if now - self._total_at > self._stale_seconds and self._stretch.least > STEP_JOULES:
            self._is_trusted = False  # the total no longer comes

    def start_from(self, total: float) -> None:
        """Books nothing for the way there."""
        self._booked, self._stretch, self._is_trusted = self._booked + self._stretch.held, _Stretch(), False
        self._total, self._total_at, self._has_moved = total, self._clock(), False

    def note_total(self, total: float) -> None:
        """In joules, after the same message's power."""
        last, self._total, self._total_at = self._total, total, self._clock()
        if last is None:
            self.start_from(total)
        elif total != last:
            self._settle(total - last)
        elif self._stretch.least > STEP_JOULES:
            self._is_trusted = False
            self._warn(0, self._stretch)

    def _settle(self, rise: float) -> None:
        stretch, self._stretch = self._stretch, _Stretch()
        above, below = self._room_above + stretch.most - rise, self._room_below + rise - stretch.least
        fits = rise > 0 and above >= 0 and below >= 0
        self._booked += rise if fits and self._is_trusted else max(stretch.held, min(rise, stretch.bridged))
        is_rounding = not self._has_moved and rise > 0 and min(above, below) >= -STEP_JOULES
        if not (fits or is_rounding):
            self._warn(rise, stretch)
        self._room_above, self._room_below = (min(room, STEP_JOULES) if fits else 0 for room in (above, below))
        self._has_moved, self._is_trusted = True, fits

    def _warn(self, rise: float, stretch: _Stretch) -> None:
        if (now := self._clock()) >= self._warning_due:
            self._warning_due = now + WARNING_SECONDS
            log.warning(
                "the total of %s moved by %.4g kWh while its power gave %.4g, so the power is booked; "
                "if that goes on, check the plug's units",
                self._source,
                rise / KWH,
                stretch.bridged / KWH,
            )
