"""What systemd is told, and how the journal is written. Without systemd, all of it does nothing."""

import contextlib
import logging
import math
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator

from common.threads import meanwhile

EXTENSION_SECONDS = 2.0
PRIORITY_OF_LEVEL = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


class Notifier:
    def __init__(self) -> None:
        address, period = os.environ.get("NOTIFY_SOCKET", ""), os.environ.get("WATCHDOG_USEC", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        is_watched = period.isdigit() and os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._feeding_seconds = int(period) / 4e6 if is_watched else None
        self._fed_at = -math.inf

    def send(self, *states: str, status: str | None = None) -> None:
        if self._address:
            lines = [*states, *(["STATUS=" + " ".join(status.split())] if status else [])]
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto("\n".join(lines).encode(errors="replace"), socket.MSG_DONTWAIT, self._address)

    def feed_watchdog(self) -> None:
        if self._feeding_seconds is not None and time.monotonic() - self._fed_at >= self._feeding_seconds:
            self._fed_at = time.monotonic()
            self.send("WATCHDOG=1")

    @contextlib.contextmanager
    def extending(self, status: str, limit_seconds: float) -> Iterator[None]:
        """Puts systemd's time limit off while the block runs, but not for ever."""
        deadline = time.monotonic() + limit_seconds

        def extend(done: threading.Event) -> None:
            while time.monotonic() < deadline:
                self.send("EXTEND_TIMEOUT_USEC=60000000", status=status)
                if done.wait(EXTENSION_SECONDS):
                    return

        with meanwhile(extend, "systemd"):
            yield


class JournalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        priority = PRIORITY_OF_LEVEL.get(record.levelno, 7)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


def writes_to_journal() -> bool:
    with contextlib.suppress(OSError, ValueError):
        stream = os.fstat(sys.stderr.fileno())
        return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    return False
