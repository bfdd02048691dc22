"""Gathers the telemetry message. What no sensor tells is null."""

import time
from collections import Counter

from pydantic import BaseModel

from edge.daemon.jobs import JobQueue
from edge.engine.engine import Engine
from edge.engine.request import Answer, Timing
from edge.settings import Settings
from npu.bundle.reader import Bundle
from npu.targets import target_of
from power.ledger import Ledger
from power.meters.meter import Scope
from power.monitor import PowerMonitor
from power.thermal import read_temperatures

LEDGER_FILE = "energy.json"
LEDGER_SECONDS = 300  # the state folder is usually on an SD card


class Telemetry(BaseModel):
    node: str
    power_w: float | None
    energy_kwh: float | None
    source: str | None
    scope: Scope | None
    temperature_c: float | None  # the hottest zone
    temperatures_c: dict[str, float]
    npu_load: float | None
    device: str
    fallback: bool  # the device is not the one that was asked for
    busy: bool
    queue: int
    prompt_tokens_per_s: float | None
    decode_tokens_per_s: float | None
    cache_tokens: int
    context: int
    kv_bytes: int
    prefix_cache_bytes: int


class TelemetrySource:
    def __init__(
        self, settings: Settings, bundle: Bundle, engine: Engine, jobs: JobQueue, monitor: PowerMonitor | None
    ) -> None:
        self._settings = settings
        self._executor = executor = engine.executor
        self._store = engine.context.store
        self._is_fallback = executor.device.upper() != (settings.device or target_of(bundle).device).upper()
        self._is_fallback &= settings.fallback_device is not None
        self._jobs = jobs
        self._monitor = monitor
        self._ledger = Ledger(settings.state_dir / LEDGER_FILE)
        self._saved_at = time.monotonic()
        self._timing = Timing(0, 0, None, None)
        self.answers: Counter[str] = Counter()  # by finish reason
        self.tokens: Counter[str] = Counter(prompt=0, cached=0, completion=0)

    def note(self, answer: Answer) -> None:
        self._timing = answer.timing
        usage = answer.usage
        self.answers[answer.finish_reason] += 1
        self.tokens.update(prompt=usage.prompt_tokens, cached=usage.cached_tokens, completion=usage.completion_tokens)

    def save_energy(self) -> None:
        self._saved_at = time.monotonic()
        if self._monitor:
            self._ledger.save(self._monitor.joules)

    def save_energy_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= LEDGER_SECONDS:
            self.save_energy()

    def read(self) -> Telemetry:
        watts = self._monitor.watts() if self._monitor else None
        meter = self._monitor.meter if self._monitor and watts is not None else None
        temperatures, cache = read_temperatures(self._settings.sysfs_root), self._executor.cache
        return Telemetry(
            node=self._settings.node,
            power_w=None if watts is None else round(watts, 3),
            energy_kwh=self._ledger.kwh if meter else None,
            source=meter.source if meter else None,
            scope=meter.scope if meter else None,
            temperature_c=max(temperatures.values(), default=None),
            temperatures_c=temperatures,
            npu_load=None,
            device=self._executor.device,
            fallback=self._is_fallback,
            busy=self._jobs.running is not None,
            queue=len(self._jobs),
            prompt_tokens_per_s=self._timing.prompt_tokens_per_s,
            decode_tokens_per_s=self._timing.decode_tokens_per_s,
            cache_tokens=cache.length,
            context=cache.context,
            kv_bytes=cache.nbytes,
            prefix_cache_bytes=self._store.nbytes,
        )
