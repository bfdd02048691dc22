"""Samples a meter in the background, for as long as a block lasts."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from power.meters.meter import Meter
from power.monitor import PowerMonitor

log = logging.getLogger(__name__)
WORKING_SECONDS, RESTING_SECONDS = 0.05, 0.75
PATIENCE_SECONDS = 10  # before a silent meter is reported


@contextmanager
def recording(meter: Meter | None) -> Iterator[PowerMonitor | None]:
    """Closes the meter afterwards."""
    if meter is None:
        yield None
        return
    monitor, done = PowerMonitor(meter), threading.Event()
    monitor.sample()
    thread = threading.Thread(target=_keep_sampling, args=(monitor, done), name="power", daemon=True)
    thread.start()
    with closing(meter):
        try:
            yield monitor
        finally:
            done.set()
            monitor.is_working.set()
            thread.join()


def _keep_sampling(monitor: PowerMonitor, done: threading.Event) -> None:
    heard_at, is_reported = time.monotonic(), False
    while True:
        if done.wait(WORKING_SECONDS if monitor.is_working.wait(RESTING_SECONDS) else 0):
            return
        mark = monitor.sample()
        if mark.reading:
            heard_at, is_reported = mark.time, False
        elif not is_reported and mark.time - heard_at > PATIENCE_SECONDS:
            log.warning("no reading from the meter %s, so power is unknown; see `edgellm doctor`", monitor.meter.source)
            is_reported = True
