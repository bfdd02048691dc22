"""What an answer cost."""

from dataclasses import dataclass

from power.meters.meter import Scope
from power.monitor import Mark, PowerMonitor, joules_between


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


class Bill:
    """It runs from its making until `close`."""

    def __init__(self, monitor: PowerMonitor) -> None:
        self._monitor = monitor
        self._start = monitor.begin_work()
        self._turn: Mark | None = None

    def note_prompt_read(self) -> None:
        self._turn = self._monitor.sample()

    def close(self) -> Energy | None:
        end, meter, idle_watts = self._monitor.end_work(), self._monitor.meter, self._monitor.idle_watts()

        def part(first: Mark | None, last: Mark | None) -> tuple[float | None, float | None]:
            if first is None or last is None or (joules := joules_between(first, last)) is None:
                return None, None
            above = None if idle_watts is None else max(0.0, joules - idle_watts * (last.time - first.time))
            return round(joules, 3), above and round(above, 3)

        joules, above_idle = part(self._start, end)
        if joules is None:
            return None
        prompt, decode = part(self._start, self._turn), part(self._turn, end)
        return Energy(joules, meter.scope, meter.source, above_idle, *prompt, *decode)
