"""A connection to the broker that finds its protocol version, comes back by itself and survives its callbacks."""

import contextlib
import logging
import math
import queue
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from common.errors import UserError
from common.hosts import MDNS_REMEDY, is_mdns_name
from edge.mqtt.broker import Broker
from edge.mqtt.outbox import HeldPayload, Outbox, Shorten

log = logging.getLogger(__name__)

V5, V311 = MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311
PROTOCOLS = {"auto": (V5, V311), "5": (V5,), "3.1.1": (V311,)}
UNSUPPORTED_PROTOCOL, PACKET_TOO_LARGE = 132, 149
NOT_AUTHORISED = (134, 135)
HANDSHAKE_SECONDS = 5.0
FLUSH_SECONDS = 3.0
MAX_RECONNECT_SECONDS = 15
RETRY_SECONDS = 2
MAX_UNSENT = 1000
MAX_PACKET_BYTES = 48 << 20  # an MQTT 5 broker sends us nothing larger


class Unreachable(UserError):
    """Trying again later may help."""


class Link:
    def __init__(
        self,
        broker: Broker,
        client_id: str,
        topics: Sequence[str],
        on_message: Callable[[paho.MQTTMessage], None],
        on_ready: Callable[[], None] = lambda: None,
        will: tuple[str, str] | None = None,
        flags_live_retained: bool = True,
        session_seconds: int = 0,
    ) -> None:
        """`on_ready` is called after each connection, once the subscriptions stand.

        For `session_seconds` after a lost connection, an MQTT 5 broker keeps what is published for us.
        """
        self.fault: str | None = "not yet connected"  # why the broker cannot be reached
        self._session_seconds = session_seconds
        self._lost_at: float | None = -math.inf  # None while connected
        self.outbox = Outbox()
        self._broker = broker
        self._client_id = client_id
        self._topics = topics
        self._on_message = on_message
        self._on_ready = on_ready
        self._will = will
        self._flags_live_retained = flags_live_retained
        self._client: paho.Client | None = None
        self._handshakes: queue.Queue[ReasonCode | None] = queue.Queue(1)
        self._last_sent: paho.MQTTMessageInfo | None = None

    def connect(self) -> None:
        for protocol in PROTOCOLS[self._broker.protocol]:
            result = self._handshake(protocol)
            if result is not None and not result.is_failure:
                return
            self.close()
            if result is not None and result.value in NOT_AUTHORISED:
                raise UserError(f"the broker at {self._broker} refused us ({result}); check the user name and password")
            if result is not None and result.value != UNSUPPORTED_PROTOCOL:
                break
        raise Unreachable(
            f"the broker at {self._broker} did not accept us ({'no answer' if result is None else result}); "
            "check the port, the protocol version, and whether it needs mqtts:// or a client certificate"
        )

    def connect_patiently(self, giving_up: threading.Event, advice: str = "", outlasts_refusal: bool = True) -> None:
        """At boot the broker may come up after us, and its owner may add our user later."""
        complaint = ""
        while not giving_up.is_set():
            try:
                return self.connect()
            except UserError as error:
                is_refusal = not isinstance(error, Unreachable)
                if is_refusal and not outlasts_refusal:
                    raise
                if str(error) != complaint:
                    log.warning("%s (still trying)%s", error, "" if is_refusal else advice)
                complaint = self.fault = str(error)
                giving_up.wait(MAX_RECONNECT_SECONDS if is_refusal else RETRY_SECONDS)
        return None

    def publish(
        self,
        topic: str,
        text: str,
        *,
        qos: int = 1,
        retain: bool = False,
        correlation: bytes | None = None,
        shorten: Shorten | None = None,
    ) -> None:
        """While the broker is away, QoS 1 messages wait for it and QoS 0 ones are dropped.

        One that is too large for the broker is shortened, or else dropped.
        """
        # Even a dropped message takes an id, and paho refuses one whose id has come round to a waiting message's.
        if (client := self._client) is None or not (qos or client.is_connected()):
            return
        payload, properties = HeldPayload(text, len(topic.encode()) + len(correlation or b""), shorten), None
        if not self.outbox.admit(payload, qos):
            return
        if correlation is not None:
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.CorrelationData = correlation
        sent = client.publish(topic, payload, qos, retain, properties)
        if sent.rc == MQTTErrorCode.MQTT_ERR_QUEUE_SIZE:
            self.outbox.note_fault(f"a message was dropped, since {MAX_UNSENT} were already waiting for the broker")
        elif qos:
            self._last_sent = sent

    def close(self) -> None:
        if (client := self._client) is None:
            return
        if self._last_sent and client.is_connected():
            with contextlib.suppress(RuntimeError):
                self._last_sent.wait_for_publish(FLUSH_SECONDS)
        self._client = None
        client.disable_logger()  # its thread may still try to send, and would call that an error
        client.disconnect()
        client.loop_stop()

    def _handshake(self, protocol: MQTTProtocolVersion) -> ReasonCode | None:
        """None if the broker hangs up or stays silent, as some do for a version that they lack."""
        broker = self._broker
        self._handshakes = queue.Queue(1)
        self._client = client = self._new_client(protocol)
        client.suppress_exceptions = True  # else one ends the network thread, silently
        client.enable_logger(log.getChild("paho"))
        client.on_connect, client.on_subscribe, client.on_disconnect = self._connected, self._subscribed, self._lost
        client.on_message = lambda _client, _data, message: self._on_message(message)
        client.on_publish = self._published
        client.reconnect_delay_set(1, MAX_RECONNECT_SECONDS)
        client.max_queued_messages_set(MAX_UNSENT)
        properties = None
        if protocol == V5:
            client.on_pre_connect = self._choose_session
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.MaximumPacketSize, properties.SessionExpiryInterval = MAX_PACKET_BYTES, self._session_seconds
        if self._will:
            client.will_set(*self._will, qos=1, retain=True)
        try:
            client.connect(broker.host, broker.port, broker.keepalive, properties=properties)
        except ssl.SSLCertVerificationError as error:
            raise UserError(
                f"cannot trust the broker at {broker}: {error.verify_message}; check mqtt_ca_file"
            ) from error
        except OSError as error:
            needs_mdns = isinstance(error, socket.gaierror) and is_mdns_name(broker.host)
            remedy = MDNS_REMEDY if needs_mdns else "check that it runs, and --mqtt"
            raise Unreachable(f"cannot reach the broker at {broker}: {error.strerror or error}; {remedy}") from error
        client.loop_start()
        try:
            return self._handshakes.get(timeout=HANDSHAKE_SECONDS)
        except queue.Empty:
            return None

    def _new_client(self, protocol: MQTTProtocolVersion) -> paho.Client:
        client = paho.Client(CallbackAPIVersion.VERSION2, self._client_id, protocol=protocol)
        if self._broker.username:
            client.username_pw_set(self._broker.username, self._broker.password)
        if self._broker.tls:
            client.tls_set_context(self._broker.tls)
        return client

    def _choose_session(self, client: paho.Client, _data: Any) -> None:
        """A broker that was down may not have counted the time, so after a long gap we end the session ourselves."""
        is_stale = time.monotonic() - (self._lost_at or -math.inf) >= self._session_seconds
        # paho offers no way to choose it for a reconnection.
        client._clean_start = is_stale and not (self._session_seconds and self._end_session())

    def _end_session(self) -> bool:
        """By a connection of its own, since Mosquitto would not keep over its restart a session that began clean."""
        client, deadline = self._new_client(V5), time.monotonic() + HANDSHAKE_SECONDS
        with contextlib.suppress(OSError):  # the connection that follows reports it
            status = client.connect(self._broker.host, self._broker.port, clean_start=True)
            while (
                status == MQTTErrorCode.MQTT_ERR_SUCCESS and time.monotonic() < deadline and not client.is_connected()
            ):
                status = client.loop()
        has_ended = client.is_connected()
        client.disconnect()
        return has_ended

    def _report(self, result: ReasonCode | None) -> None:
        with contextlib.suppress(queue.Full):  # only the first connection is waited for
            self._handshakes.put_nowait(result)

    def _connected(self, client: paho.Client, _data: Any, _flags: Any, reason: ReasonCode, properties: Any) -> None:
        self._report(reason)
        if reason.is_failure:
            self.fault = f"the broker at {self._broker} refused the connection: {reason}"
            log.info("%s", self.fault)
            return
        self.fault = self._lost_at = None
        if client.protocol == V5 and self._flags_live_retained:
            # So that a retained message is known as such even when it comes live.
            client.subscribe([(topic, SubscribeOptions(qos=1, retainAsPublished=True)) for topic in self._topics])
        else:
            client.subscribe([(topic, 1) for topic in self._topics])
        if self.outbox.connected(getattr(properties, "MaximumPacketSize", math.inf)):
            # Sent empty, a retained one would clear its topic. paho can drop only all that wait.
            for message in client.drop_out_messages():
                if isinstance(message.payload, HeldPayload) and not message.payload.is_given_up:
                    topic, payload = message.topic, message.payload
                    self._last_sent = client.publish(topic, payload, message.qos, message.retain, message.properties)

    def _published(self, client: paho.Client, _data: Any, mid: int, reason: ReasonCode, _properties: Any) -> None:
        if reason.is_failure:
            self.outbox.note_fault(f"the broker refused a message ({reason}); check its access rules and its limits")
        elif (message := client._out_messages.get(mid)) and isinstance(message.payload, HeldPayload):  # no public way
            self.outbox.note_acknowledged(message.payload)

    def _subscribed(
        self, _client: paho.Client, _data: Any, _id: int, reasons: list[ReasonCode], _properties: Any
    ) -> None:
        for topic, reason in zip(self._topics, reasons, strict=False):
            if reason.is_failure:
                log.error("the broker refused the subscription to %s (%s); check its access rules", topic, reason)
        self._on_ready()

    def _lost(self, client: paho.Client, _data: Any, _flags: Any, reason: ReasonCode, _properties: Any) -> None:
        self._report(None)
        if self._client and self._lost_at is None:
            self.fault, self._lost_at = f"lost the broker at {self._broker} ({reason})", time.monotonic()
            if client.protocol != V5 or reason.value == PACKET_TOO_LARGE:  # else it has told its limit
                self.outbox.note_hang_up()
            log.info("%s", self.fault)
