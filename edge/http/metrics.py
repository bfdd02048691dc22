"""The telemetry, for Prometheus. What no sensor tells is left out."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edge.api.telemetry import TelemetrySource
from power.ledger import JOULES_PER_KWH

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Metrics(Collector):
    def __init__(self, source: TelemetrySource) -> None:
        self._source = source
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        now = self._source.read()
        for name, meaning, value in (
            ("power_watts", "Mean power over two seconds", now.power_w),
            ("temperature_celsius", "The hottest thermal zone", now.temperature_c),
            ("estimated_power_watts", "From the owner's calibration", now.estimated_power_w),
            ("idle_power_watts", "The board at rest", now.idle_power_w),
            ("throttled", "Whether heat holds the clocks down", now.throttled),
            ("npu_load_percent", "How busy the NPU is", now.npu_load),
            ("pace_ratio", "The share of full speed that the governor allows", now.pace),
            ("conditions", "Things that are wrong or not ready; /health names them", len(now.conditions)),
            ("busy", "Whether an answer is running", now.busy),
            ("queue_length", "Requests that wait", now.queue),
            ("prompt_tokens_per_second", "Of the last answer", now.prompt_tokens_per_s),
            ("decode_tokens_per_second", "Of the last answer", now.decode_tokens_per_s),
            ("cache_tokens", "Tokens in the live cache", now.cache_tokens),
            ("kv_bytes", "The live cache's size", now.kv_bytes),
            ("prefix_cache_bytes", "The prefix cache's size", now.prefix_cache_bytes),
            ("suspended_bytes", "The copies of suspended answers", now.suspended_bytes),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"edgellm_{name}", meaning, float(value))
        if now.energy_kwh is not None:
            yield CounterMetricFamily("edgellm_energy_joules", "Lifetime energy", now.energy_kwh * JOULES_PER_KWH)
        for name, label, counts in (
            ("answers", "finish_reason", self._source.answers),
            ("tokens", "kind", self._source.tokens),
        ):
            family = CounterMetricFamily(f"edgellm_{name}", "Since the daemon started", labels=[label])
            for key, count in list(counts.items()):
                family.add_metric([key], count)
            yield family
