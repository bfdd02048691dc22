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
STRIKES_IF_PROVEN = 20  # for a size that the broker has taken before: its limit may have been lowered since
MEMORY_SECONDS = 600.0  # of a size that was only inferred to be too large, and of a fault
OVERDUE_SECONDS = 30.0


class HeldPayload(bytearray):
    """paho holds it until its acknowledgement and sends it again after each reconnection, as it is by then."""

    def __init__(self, text: str, overhead: int, shorten: Shorten | None) -> None:
        super().__init__(text.encode())
        self.overhead = overhead + HEADER_BYTES
        self.shorten = shorten
        self.strikes = 0
        self.is_given_up = False
        self.sent_at = 0.0

    @property
    def packet_bytes(self) -> int:
        return len(self) + self.overhead


class Outbox:
    """A bad link looks just like a broker that hangs up on large packets, so every reply is first tried whole."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._limit = math.inf  # of a packet; only MQTT 5 brokers tell
        self._suspect_bytes, self._suspect_until = math.inf, -math.inf
        self._proven_bytes = 0
        self._has_withheld = False
        self._fault, self._fault_until = "", -math.inf
        self._unacknowledged: weakref.WeakValueDictionary[int, HeldPayload] = weakref.WeakValueDictionary()
        self._numbers = itertools.count()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._unacknowledged)

    @property
    def fault(self) -> str | None:
        """Why messages do not get through. It is forgotten when the next reply is sent whole."""
        now = self._clock()
        if overdue := sum(now - payload.sent_at > OVERDUE_SECONDS for payload in self._held()):
            return f"the broker has not acknowledged {overdue} of our messages in {OVERDUE_SECONDS:g} s; check its log"
        return self._fault if now < self._fault_until else None

    def note_fault(self, fault: str) -> None:
        if fault != self._fault or self._clock() >= self._fault_until:
            log.warning("%s", fault)
        self._fault, self._fault_until = fault, self._clock() + MEMORY_SECONDS

    def fits(self, topic: str, text: str) -> bool:
        """As far as is known of the broker."""
        payload = HeldPayload(text, len(topic.encode()), None)
        return payload.packet_bytes <= self._limit and not self._is_suspect(payload)

    def admit(self, payload: HeldPayload, qos: int) -> bool:
        """Returns whether anything is left to send."""
        if payload.shorten and payload.packet_bytes <= self._limit:
            self._fault_until = -math.inf
        if qos and not payload.shorten and self._is_suspect(payload):  # it is sent at each connection, and would end it
            self._has_withheld = True
            return False
        self._fit(payload, self._limit)
        if qos and not payload.is_given_up:
            payload.sent_at = self._clock()
            with self._lock:
                self._unacknowledged[next(self._numbers)] = payload
        return not payload.is_given_up

    def take_retry(self) -> bool:
        """True once, when what was withheld as too large may be tried again."""
        if is_due := self._has_withheld and self._clock() >= self._suspect_until:
            self._has_withheld = False
        return is_due

    def connected(self, announced_limit: float) -> bool:
        """Returns whether any waiting message has been given up."""
        self._limit = announced_limit
        for payload in self._held():
            self._fit(payload, announced_limit)
            payload.sent_at = self._clock()
        return any(payload.is_given_up for payload in self._held())

    def note_acknowledged(self, payload: HeldPayload) -> None:
        self._proven_bytes = max(self._proven_bytes, payload.packet_bytes)
        if self._is_suspect(payload):
            self._suspect_until = -math.inf

    def note_hang_up(self) -> None:
        """Of a broker that tells no limit. If that goes on while the same large message waits, it is too large."""
        largest = max(self._held(), key=lambda payload: payload.packet_bytes, default=None)
        if largest is None or largest.packet_bytes <= LEAST_LIMIT:
            return
        largest.strikes += 1
        allowed = STRIKES_IF_PROVEN if largest.packet_bytes <= self._proven_bytes else STRIKES
        if largest.strikes >= allowed or self._is_suspect(largest):
            self._proven_bytes = min(self._proven_bytes, largest.packet_bytes // 2)
            self._suspect_bytes, self._suspect_until = largest.packet_bytes, self._clock() + MEMORY_SECONDS
            for payload in self._held():
                if payload.packet_bytes >= self._suspect_bytes:
                    self._has_withheld |= not payload.shorten
                    self._fit(payload, max(LEAST_LIMIT, payload.packet_bytes // 2))

    def _is_suspect(self, payload: HeldPayload) -> bool:
        return self._clock() < self._suspect_until and payload.packet_bytes >= self._suspect_bytes

    def _fit(self, payload: HeldPayload, limit: float) -> None:
        if payload.packet_bytes > limit:
            self.note_fault("a message is over the broker's packet limit, and was shortened or dropped; raise that")
            payload[:] = payload.shorten(int(limit) - payload.overhead).encode() if payload.shorten else b""
            payload.is_given_up = not payload

    def _held(self) -> list[HeldPayload]:
        with self._lock:
            return list(self._unacknowledged.values())
