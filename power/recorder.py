"""Samples the machine's meter in the background, for as long as a block lasts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from power.meters.discovery import find_meter
from power.monitor import SAMPLE_SECONDS, PowerMonitor


@contextmanager
def recording(root: Path) -> Iterator[PowerMonitor | None]:
    """Yields None on a machine without a meter."""
    meter = find_meter(root)
    if meter is None:
        yield None
        return
    monitor, done = PowerMonitor(meter), threading.Event()

    def keep_sampling() -> None:
        while not done.wait(SAMPLE_SECONDS):
            monitor.sample()

    monitor.sample()
    thread = threading.Thread(target=keep_sampling, name="power", daemon=True)
    thread.start()
    try:
        yield monitor
    finally:
        done.set()
        thread.join()
