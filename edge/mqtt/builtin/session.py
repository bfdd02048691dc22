"""What the broker keeps for one client, also while it is away: its subscriptions and the messages on their way."""

import asyncio
import math
import time
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from paho.mqtt.packettypes import PacketTypes

from edge.mqtt.builtin.packets import MAX_PACKET_BYTES, frame, properties_field, text_field

MAX_QUEUED, MAX_IN_FLIGHT = 1000, 20  # Mosquitto's defaults
LAST_ID = 65_535


@dataclass(frozen=True)
class Publication:
    topic: str
    payload: bytes
    qos: int
    retain: bool
    properties: dict[str, object] = field(default_factory=dict)
    expires_at: float = math.inf

    @property
    def is_expired(self) -> bool:
        return time.monotonic() >= self.expires_at


class Subscription(NamedTuple):
    qos: int
    skips_own: bool
    keeps_retain_flag: bool
    identifiers: list[int]


class Wire(NamedTuple):
    """A client's connection, and what it takes."""

    writer: asyncio.StreamWriter
    is_v5: bool
    max_in_flight: int
    max_packet_bytes: float


class Session:
    def __init__(self) -> None:
        self.subscriptions: dict[str, Subscription] = {}
        self.wire: Wire | None = None
        self.ends_at = math.inf
        self.unreleased: set[int] = set()  # the ids of its QoS 2 messages that have been passed on
        self._queued: deque[Publication] = deque()
        self._in_flight: dict[int, Publication | None] = {}  # None once a QoS 2 message has been received
        self._last_id = 0

    def resume(self, wire: Wire) -> None:
        self.wire, self.ends_at = wire, math.inf
        for identity, message in list(self._in_flight.items()):
            if message is None:
                self.release(identity)
            elif not self._send(message, identity, is_repeat=True):
                del self._in_flight[identity]
        self._flush()

    def deliver(self, message: Publication) -> None:
        """A client that is away, or does not read, loses what passes the limits."""
        if message.qos and len(self._queued) < MAX_QUEUED:
            self._queued.append(message)
            self._flush()
        elif not message.qos and self.wire and self.wire.writer.transport.get_write_buffer_size() < MAX_PACKET_BYTES:
            self._send(message)

    def release(self, identity: int) -> None:
        if self.wire and identity in self._in_flight:
            self._in_flight[identity] = None
            self.wire.writer.write(frame(PacketTypes.PUBREL, identity.to_bytes(2), flags=2))

    def complete(self, identity: int) -> None:
        self._in_flight.pop(identity, None)
        self._flush()

    def _flush(self) -> None:
        while self.wire and self._queued and len(self._in_flight) < self.wire.max_in_flight:
            self._last_id = self._last_id % LAST_ID + 1
            if self._last_id not in self._in_flight and self._send(message := self._queued.popleft(), self._last_id):
                self._in_flight[self._last_id] = message

    def _send(self, message: Publication, identity: int = 0, is_repeat: bool = False) -> bool:
        """False if it has expired, or is too large for this client."""
        if not (wire := self.wire) or message.is_expired:
            return False
        properties = dict(message.properties)
        if message.expires_at < math.inf:
            properties["MessageExpiryInterval"] = max(1, math.ceil(message.expires_at - time.monotonic()))
        packet = frame(
            PacketTypes.PUBLISH,
            text_field(message.topic),
            identity.to_bytes(2) if message.qos else b"",
            properties_field(PacketTypes.PUBLISH, properties) if wire.is_v5 else b"",
            message.payload,
            flags=8 * is_repeat + 2 * message.qos + message.retain,
        )
        if fits := len(packet) <= wire.max_packet_bytes:
            wire.writer.write(packet)
        return fits
