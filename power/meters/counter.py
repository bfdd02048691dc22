"""Follows a device's energy count through wraps and resets."""

from power.meters.meter import Clock


class Counter:
    def __init__(self, clock: Clock, most_watts: float, step_joules: float) -> None:
        """A rise beyond `most_watts` and one `step_joules` is a reset or a glitch, and is left out."""
        self.joules = 0.0
        self._clock = clock
        self._most_watts = most_watts
        self._step_joules = step_joules
        self._last: tuple[float, float] | None = None

    def follow(self, count: float, wraps_at: float | None = None) -> bool:
        """Both are in joules. Returns whether the count continued the last one."""
        now = self._clock()
        (then, before), self._last = self._last or (now, count), (now, count)
        rise = count - before + (wraps_at if wraps_at and count < before else 0)
        is_sound = 0 <= rise <= self._step_joules + self._most_watts * (now - then)
        if is_sound:
            self.joules += rise
        return is_sound
