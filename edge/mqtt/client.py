"""Asks a running daemon."""

import base64
import json
import queue
import time
import uuid
from collections.abc import Callable
from types import TracebackType
from typing import Self

from paho.mqtt.client import MQTTMessage
from pydantic import ValidationError

from common.errors import UserError
from edge.api.request import Request
from edge.mqtt.broker import Broker
from edge.mqtt.events import ReplyEvent, StreamChunk
from edge.mqtt.link import MAX_PACKET_BYTES, Link
from edge.mqtt.topics import ONLINE, Topics
from edge.settings import Settings

STATUS_SECONDS = 3.0  # for the broker to send what it has retained
MORE_NODES_SECONDS = 0.5
OFFLINE_SECONDS = 30.0  # a daemon that only lost the broker comes back with its reply


class MqttClient:
    """Without a node in the settings, it asks this machine's or else the only one that is online."""

    def __init__(self, settings: Settings) -> None:
        self._node = settings.node
        self._is_named = "node" in settings.model_fields_set
        self._inbox: queue.Queue[MQTTMessage] = queue.Queue()
        self._broker = Broker.from_settings(settings)
        heard = Topics(self._node if self._is_named else "+")
        topics = [heard(name) for name in ("status", "stream", "reply", "telemetry")]
        self._link = Link(self._broker, f"edgellm-ask-{uuid.uuid4().hex[:8]}", topics, self._inbox.put)

    def __enter__(self) -> Self:
        self._link.connect()
        try:
            self._topics = Topics(self._find_node())
        except BaseException:
            self._link.close()
            raise
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._link.close()

    def ask(self, request: Request, on_text: Callable[[str], None], timeout: float) -> ReplyEvent:
        """If the request is streamed, `on_text` hears the whole answer, even where chunks were lost."""
        identity = uuid.uuid4().hex[:12]
        fields = request.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude={"images"})
        if request.images:
            fields["images"] = [base64.b64encode(picture.data).decode() for picture in request.images]
        payload = json.dumps(fields | {"id": identity}, ensure_ascii=False)
        if len(payload.encode()) > MAX_PACKET_BYTES or not self._link.outbox.fits(self._topics("prompt"), payload):
            raise UserError(f"the request is too large for the broker at {self._broker}; send less, or use HTTP")
        self._link.publish(self._topics("prompt"), payload)
        try:
            return self._await_reply(identity, on_text, time.monotonic() + timeout)
        except BaseException:
            self._link.publish(self._topics("cancel"), identity)
            raise

    def next_telemetry(self, timeout: float) -> str:
        deadline = time.monotonic() + timeout
        while message := self._next(deadline):
            if message.topic == self._topics("telemetry"):
                return message.payload.decode()
        raise UserError(f"no telemetry from {self._topics.node} within {timeout:g} s; check the daemon's log")

    def _await_reply(self, identity: str, on_text: Callable[[str], None], deadline: float) -> ReplyEvent:
        heard: list[str] = []
        patience = deadline
        while message := self._next(patience):
            try:
                if message.topic == self._topics("status"):
                    is_online = message.payload == ONLINE.encode()
                    patience = deadline if is_online else min(deadline, time.monotonic() + OFFLINE_SECONDS)
                elif message.topic == self._topics("stream"):
                    chunk = StreamChunk.model_validate_json(message.payload)
                    if (chunk.id, chunk.seq) == (identity, len(heard)):
                        heard.append(chunk.text)
                        on_text(chunk.text)
                elif message.topic == self._topics("reply"):
                    reply = ReplyEvent.model_validate_json(message.payload)
                    if reply.id == identity:
                        on_text(reply.text.removeprefix("".join(heard)))
                        return reply
            except ValidationError:
                continue  # somebody else's message
        cause = "did not answer in time; raise --timeout" if patience == deadline else "went offline; check its log"
        raise UserError(f"the daemon {self._topics.node} {cause}")

    def _find_node(self) -> str:
        online: set[str] = set()
        deadline = time.monotonic() + STATUS_SECONDS
        while self._node not in online and (message := self._next(deadline)):
            if message.topic.endswith("/status") and message.payload == ONLINE.encode():
                online.add(message.topic.split("/")[1])
                deadline = time.monotonic() + MORE_NODES_SECONDS
        if self._node in online or len(online) == 1:
            return self._node if self._node in online else online.pop()
        if online:
            raise UserError(f"several daemons are online; choose with --node: {', '.join(sorted(online))}")
        named = f" named {self._node}" if self._is_named else ""
        raise UserError(
            f"no daemon{named} is online at {self._broker}; start `edgellm serve`, or check --node and --mqtt"
        )

    def _next(self, deadline: float) -> MQTTMessage | None:
        try:
            return self._inbox.get(timeout=max(0.0, deadline - time.monotonic()))
        except queue.Empty:
            return None
