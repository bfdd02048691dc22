"""Gathers the telemetry message, and what the status page shows of the recent past."""

import time
from collections import Counter, deque
from collections.abc import Callable

from edge.api.answer import Answer, Timing
from edge.api.telemetry import Condition, Point, Telemetry
from edge.daemon.model_manager import ModelManager
from edge.scheduler.queue import JobQueue
from edge.settings import Settings
from power.control.governor import Governor
from power.ledger import Ledger
from power.readings import Readings, Sensors

LEDGER_FILE = "energy.json"
HISTORY_POINTS, HISTORY_STEP_SECONDS = 600, 0.9


class TelemetryRecorder:
    def __init__(
        self,
        settings: Settings,
        models: ModelManager,
        jobs: JobQueue,
        sensors: Sensors,
        governor: Governor,
        conditions: Callable[[], list[Condition]],
    ) -> None:
        self._conditions = conditions
        self._node = settings.node
        self._models = models
        self._jobs = jobs
        self._sensors = sensors
        self._governor = governor
        self._ledger = Ledger(settings.state_dir / LEDGER_FILE) if sensors.monitor else None
        self._timing = Timing(0, 0, None, None)
        self._generated = 0
        self.answers: Counter[str] = Counter()  # by finish reason
        self.tokens: Counter[str] = Counter(prompt=0, cached=0, completion=0)
        self.history: deque[Point] = deque(maxlen=HISTORY_POINTS)

    def note(self, answer: Answer) -> None:
        usage = answer.usage
        self._timing = answer.timing if usage.prompt_tokens else self._timing
        self.answers[answer.finish_reason] += 1
        self.tokens.update(prompt=usage.prompt_tokens, cached=usage.cached_tokens, completion=usage.completion_tokens)

    def save_energy(self) -> None:
        if self._ledger and self._sensors.monitor:
            self._ledger.save(self._sensors.monitor.joules)

    def read(self) -> Telemetry:
        readings, served, model = self._sensors.read(), self._models.config, self._models.loaded
        executor = model.runner.engine.executor if model else None
        self._extend_history(readings, model.runner.engine.generated if model else 0)
        return Telemetry(
            **dict(readings),
            node=self._node,
            conditions=self._conditions(),
            power_unknown=None if readings.power_w is not None else self._sensors.why_no_power(),
            energy_kwh=self._ledger.kwh if self._ledger and readings.source else None,
            model=served.name,
            device=executor.device if executor else None,
            fallback=self._models.fallback is not None,
            mode=served.mode,
            governor=self._governor.state,
            max_watts=self._governor.limits.max_watts,
            pace=round(self._governor.pace, 3),
            threads=self._governor.threads,
            busy=self._jobs.running is not None,
            queue=len(self._jobs),
            prompt_tokens_per_s=self._timing.prompt_tokens_per_s,
            decode_tokens_per_s=self._timing.decode_tokens_per_s,
            cache_tokens=executor.memory.length if executor else 0,
            context=executor.memory.context if executor else None,
            kv_bytes=executor.memory.nbytes if executor else 0,
            prefix_cache_bytes=model.runner.engine.live.cache.nbytes if model else 0,
            suspended_bytes=model.runner.engine.suspended.nbytes if model else 0,
        )

    def _extend_history(self, now: Readings, generated: int) -> None:
        moment = time.monotonic()
        seconds = moment - self.history[-1].time if self.history else None
        if seconds is None or seconds >= HISTORY_STEP_SECONDS:
            rate = seconds and round(max(0, generated - self._generated) / seconds, 2)
            self.history.append(Point(moment, now.power_w, now.estimated_power_w, now.temperature_c, rate))
            self._generated = generated
