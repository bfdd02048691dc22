"""Follows the messages that the broker has not yet acknowledged, and shortens any that it will not take."""

import itertools
import logging
import math
import threading
import time
import weakref
from collections.abc import Callable

log = logging.getLogger(__name__)
Shorten = Callable[[int], str]  # gives a payload of at most that many bytes

HEADER_BYTES = 16  # of a packet, besides its topic and correlation data
LEAST_LIMIT = 512  # no broker hangs up over less
STRIKES = 3
LEARNT_SECONDS = 3600.0  # a limit that was only inferred may be wrong


class Payload(bytearray):
    """paho holds it until its acknowledgement and sends it again after each reconnection, as it is by then."""

    def __init__(self, text: str, overhead: int, shorten: Shorten | None) -> None:
        super().__init__(text.encode())
        self.overhead = overhead + HEADER_BYTES
        self.shorten = shorten
        self.strikes = 0

    @property
    def packet_bytes(self) -> int:
        return len(self) + self.overhead


class Outbox:
    def __init__(self) -> None:
        self._announced_limit = math.inf  # of a packet; only MQTT 5 brokers tell
        self._learnt_limit, self._learnt_until = math.inf, 0.0
        self._unacknowledged: weakref.WeakValueDictionary[int, Payload] = weakref.WeakValueDictionary()
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._unacknowledged)

    def fit(self, payload: Payload) -> bool:
        """Returns whether anything is left to send."""
        limit = min(self._announced_limit, self._learnt_limit if time.monotonic() < self._learnt_until else math.inf)
        if payload.packet_bytes <= limit:
            return True
        log.warning("a message of %d bytes is over the broker's packet limit; raise that", payload.packet_bytes)
        payload[:] = payload.shorten(int(limit) - payload.overhead).encode() if payload.shorten else b""
        payload.strikes = 0
        return bool(payload)

    def hold(self, payload: Payload) -> None:
        with self._lock:
            self._unacknowledged[next(self._numbers)] = payload

    def connected(self, announced_limit: float) -> None:
        self._announced_limit = announced_limit
        for payload in self._held():
            self.fit(payload)

    def disconnected(self) -> None:
        """If the broker keeps hanging up while the same large message waits, that one is too large."""
        largest = max(self._held(), key=lambda payload: payload.packet_bytes, default=None)
        if largest is not None and largest.packet_bytes > LEAST_LIMIT:
            largest.strikes += 1
            if largest.strikes >= (1 if time.monotonic() < self._learnt_until else STRIKES):
                self._learnt_limit = max(LEAST_LIMIT, largest.packet_bytes // 2)
                self._learnt_until = time.monotonic() + LEARNT_SECONDS

    def _held(self) -> list[Payload]:
        with self._lock:
            return list(self._unacknowledged.values())
