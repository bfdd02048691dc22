"""What an answer cost."""

from dataclasses import dataclass

from power.meters.meter import Scope
from power.monitor import Mark, PowerMonitor, joules_during


@dataclass(frozen=True)
class Energy:
    """A part is None where the meter is too slow to tell it, or the board has not yet been seen at rest."""

    joules: float
    scope: Scope
    source: str
    above_idle_joules: float | None = None
    prompt_joules: float | None = None
    prompt_above_idle_joules: float | None = None
    decode_joules: float | None = None
    decode_above_idle_joules: float | None = None


class EnergyMeasurement:
    """Measures one piece of work from its creation to `close`, but not between `pause` and `resume`."""

    def __init__(self, monitor: PowerMonitor) -> None:
        self._monitor = monitor
        self._prefill: list[tuple[Mark, Mark]] = []
        self._decode: list[tuple[Mark, Mark]] = []
        self._stretches = self._prefill  # of the present phase
        self._since: Mark | None = None
        self.resume()

    def resume(self) -> None:
        self._since = self._since or self._monitor.begin_work()

    def pause(self) -> None:
        if self._since:
            self._stretches.append((self._since, self._monitor.end_work()))
            self._since = None

    def end_prefill(self) -> None:
        if self._since and self._stretches is self._prefill:
            self._prefill.append((self._since, now := self._monitor.sample()))
            self._stretches, self._since = self._decode, now

    def close(self) -> Energy | None:
        self.pause()
        meter, idle_watts = self._monitor.meter, self._monitor.idle_watts()

        def part(stretches: list[tuple[Mark, Mark]]) -> tuple[float | None, float | None]:
            if (joules := joules_during(stretches)) is None:
                return None, None
            seconds = sum(end.time - start.time for start, end in stretches)
            above = None if idle_watts is None else max(0.0, joules - idle_watts * seconds)
            return round(joules, 3), above and round(above, 3)

        joules, above_idle = part(self._prefill + self._decode)
        if joules is None:
            return None
        prefill = part(self._prefill if self._decode else [])
        return Energy(joules, meter.scope, meter.source, above_idle, *prefill, *part(self._decode))
