"""From settings to sensors that are being sampled."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from edge.mqtt.broker import Broker
from edge.mqtt.subscription import subscribe
from edge.settings import Settings
from power.meters.estimate import LoadEstimate
from power.meters.meter import MeterContext
from power.meters.selection import open_meter
from power.readings import Sensors
from power.recorder import recording


@contextmanager
def open_sensors(settings: Settings) -> Iterator[Sensors]:
    subscriber = functools.partial(subscribe, Broker.from_settings(settings)) if settings.uses_mqtt else None
    context = MeterContext(settings.sysfs_root, subscriber)
    idle_watts, core_watts = settings.estimate_idle_watts, settings.estimate_core_watts
    estimate = LoadEstimate(idle_watts or 0, core_watts, context) if core_watts else None
    with recording(open_meter(settings.meter, context)) as measured, recording(estimate) as estimated:
        yield Sensors(settings.sysfs_root, measured, estimated)
