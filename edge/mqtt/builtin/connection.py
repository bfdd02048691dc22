"""Speaks the protocol with one client, from its CONNECT to its will."""

import asyncio
import contextlib
import math
import time
import uuid

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from edge.mqtt.builtin.packets import (
    MALFORMED,
    MAX_PACKET_BYTES,
    Packet,
    Violation,
    frame,
    properties_field,
    read_packet,
)
from edge.mqtt.builtin.router import Router, is_pattern, is_topic
from edge.mqtt.builtin.session import MAX_IN_FLIGHT, Publication, Session, Subscription, Wire

CONNECT_SECONDS = 10
VERSIONS = (("MQIsdp", 3), ("MQTT", 4), ("MQTT", 5))
FORWARDED = ("PayloadFormatIndicator", "ContentType", "ResponseTopic", "CorrelationData", "UserProperty")
BAD_VERSION, BAD_CLIENT_ID = 1, 2  # before MQTT 5
WITH_WILL, NO_SUBSCRIPTION, FAILURE, TAKEN_OVER = 0x04, 0x11, 0x80, 0x8E


class Connection:
    def __init__(self, router: Router, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._router = router
        self._reader = reader
        self._writer = writer
        self._session = Session()
        self._is_v5 = False
        self._patience: float | None = CONNECT_SECONDS
        self._session_seconds = 0.0
        self._will: tuple[str, bytes, int, bool, Properties] | None = None

    async def serve(self) -> None:
        try:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError):  # a time-out is an OSError
                self._connect(await self._next())
                while (packet := await self._next()).kind != PacketTypes.DISCONNECT and self._is_current:
                    self._handle(packet)
                if packet.kind == PacketTypes.DISCONNECT:
                    self._disconnect(packet)
        except Violation as violation:
            if self._is_v5 and self._is_current:
                self._send(PacketTypes.DISCONNECT, bytes([violation.code]))
        finally:
            self._writer.close()
            if self._is_current:
                self._session.wire, self._session.ends_at = None, time.monotonic() + self._session_seconds
            if self._will:
                self._router.publish(_message(*self._will), self._session)

    @property
    def _is_current(self) -> bool:
        """False once another connection has taken its session over."""
        return self._session.wire is not None and self._session.wire.writer is self._writer

    async def _next(self) -> Packet:
        async with asyncio.timeout(self._patience):
            await self._writer.drain()  # a client that does not read must not pile up acknowledgements
            return await read_packet(self._reader)

    def _send(self, kind: int, *fields: bytes) -> None:
        self._writer.write(frame(kind, *fields))

    def _connect(self, packet: Packet) -> None:
        if packet.kind != PacketTypes.CONNECT:
            raise Violation
        if (version := (packet.text(), packet.number(1))) not in VERSIONS:
            self._send(PacketTypes.CONNACK, bytes([0, BAD_VERSION]))
            raise Violation
        self._is_v5 = is_v5 = version[1] == 5
        flags, keepalive, asked = packet.number(1), packet.number(2), packet.properties(is_v5)
        client_id, is_clean, will = packet.text(), bool(flags & 2), None
        if flags & 4:
            properties = packet.properties(is_v5, PacketTypes.WILLMESSAGE)
            will = packet.text(), packet.binary(), flags >> 3 & 3, bool(flags & 32), properties
            _message(*will)  # checks it
        if not (client_id or is_clean or is_v5):
            self._send(PacketTypes.CONNACK, bytes([0, BAD_CLIENT_ID]))
            raise Violation
        told: dict[str, object] = {"MaximumPacketSize": MAX_PACKET_BYTES}
        if not client_id:
            client_id = told["AssignedClientIdentifier"] = f"auto-{uuid.uuid4()}"
        self._will, self._patience = will, 1.5 * keepalive or None
        self._session_seconds = getattr(asked, "SessionExpiryInterval", 0 if is_v5 or is_clean else math.inf)
        if (earlier := self._router.find(client_id)) and earlier.wire:
            _displace(earlier.wire)
            earlier.wire = None
        kept = None if is_clean else earlier
        self._session = kept or self._router.begin(client_id)
        fields = properties_field(PacketTypes.CONNACK, told) if is_v5 else b""
        self._send(PacketTypes.CONNACK, bytes([kept is not None, 0]), fields)
        in_flight = min(MAX_IN_FLIGHT, getattr(asked, "ReceiveMaximum", MAX_IN_FLIGHT))
        self._session.resume(Wire(self._writer, is_v5, in_flight, getattr(asked, "MaximumPacketSize", math.inf)))

    def _handle(self, packet: Packet) -> None:
        match packet.kind:
            case PacketTypes.PUBLISH:
                self._publish(packet)
            case PacketTypes.PUBACK | PacketTypes.PUBCOMP:
                self._session.complete(packet.number(2))
            case PacketTypes.PUBREC:
                identity, is_refused = packet.number(2), packet.has_more and packet.number(1) >= FAILURE
                (self._session.complete if is_refused else self._session.release)(identity)
            case PacketTypes.PUBREL:
                self._session.unreleased.discard(identity := packet.number(2))
                self._send(PacketTypes.PUBCOMP, identity.to_bytes(2))
            case PacketTypes.SUBSCRIBE:
                self._subscribe(packet)
            case PacketTypes.UNSUBSCRIBE:
                self._unsubscribe(packet)
            case PacketTypes.PINGREQ:
                self._send(PacketTypes.PINGRESP)
            case _:
                raise Violation

    def _publish(self, packet: Packet) -> None:
        topic, qos = packet.text(), packet.flags >> 1 & 3
        identity, properties = packet.number(2) if qos else 0, packet.properties(self._is_v5)
        message = _message(topic, packet.take(), qos, bool(packet.flags & 1), properties)
        if qos < 2 or identity not in self._session.unreleased:
            self._router.publish(message, self._session)
        if qos == 2:
            self._session.unreleased.add(identity)
        if qos:
            self._send(PacketTypes.PUBACK if qos == 1 else PacketTypes.PUBREC, identity.to_bytes(2))

    def _subscribe(self, packet: Packet) -> None:
        identity, subscriptions = packet.take(2), self._session.subscriptions
        identifiers = getattr(packet.properties(self._is_v5), "SubscriptionIdentifier", [])
        granted, replayed = [], []
        while packet.has_more:
            pattern, options = packet.text(), packet.number(1)
            if not is_pattern(pattern) or options & 3 == 3:
                raise Violation(MALFORMED)
            if options >> 4 == 0 or (options >> 4 == 1 and pattern not in subscriptions):
                replayed.append(pattern)
            subscriptions[pattern] = Subscription(options & 3, bool(options & 4), bool(options & 8), identifiers)
            granted.append(options & 3)
        self._send(PacketTypes.SUBACK, identity, b"\0" * self._is_v5, bytes(granted))
        for pattern in replayed:
            self._router.replay(self._session, pattern)

    def _unsubscribe(self, packet: Packet) -> None:
        identity, _, codes = packet.take(2), packet.properties(self._is_v5), []
        while packet.has_more:
            codes.append(0 if self._session.subscriptions.pop(packet.text(), None) else NO_SUBSCRIPTION)
        self._send(PacketTypes.UNSUBACK, identity, bytes([0, *codes]) if self._is_v5 else b"")

    def _disconnect(self, packet: Packet) -> None:
        if not (packet.has_more and packet.number(1) == WITH_WILL):
            self._will = None
        self._session_seconds = getattr(packet.properties(self._is_v5), "SessionExpiryInterval", self._session_seconds)


def _message(topic: str, payload: bytes, qos: int, retain: bool, properties: Properties) -> Publication:
    if not is_topic(topic) or qos == 3:
        raise Violation(MALFORMED)
    forwarded = {name: getattr(properties, name) for name in FORWARDED if hasattr(properties, name)}
    lifetime = getattr(properties, "MessageExpiryInterval", 0) or math.inf
    return Publication(topic, payload, qos, retain, forwarded, time.monotonic() + lifetime)


def _displace(wire: Wire) -> None:
    if wire.is_v5:
        wire.writer.write(frame(PacketTypes.DISCONNECT, bytes([TAKEN_OVER])))
    wire.writer.close()
