"""The daemon's MQTT side: messages become jobs, and results become messages."""

import itertools
import logging
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any, get_args

from paho.mqtt.client import MQTTMessage

from edge.api.answer import Answer, Channel
from edge.api.errors import RequestError
from edge.api.parsing import decode_payload, parse_request, read_word, request_id
from edge.api.request import RequestId
from edge.mqtt import discovery
from edge.mqtt.broker import Broker
from edge.mqtt.duplicates import SeenRequests, fingerprint
from edge.mqtt.events import Fault, Reply, StreamChunk
from edge.mqtt.link import Link
from edge.mqtt.topics import OFFLINE, ONLINE, Topics, check_reply_topic
from edge.scheduler.job import Job
from edge.scheduler.queue import JobQueue
from edge.settings import Settings
from npu.executor import Mode

log = logging.getLogger(__name__)


class MqttResponder:
    """The way back to one client."""

    def __init__(self, link: Link, node: str, topics: Topics, correlation: bytes | None) -> None:
        self.id: RequestId = uuid.uuid4().hex[:12]
        self.topic = topics("reply")
        self.on_answered: Callable[[], None] = lambda: None
        self.on_failed: Callable[[], None] = lambda: None
        self._link = link
        self._node = node
        self._topics = topics
        self._correlation = correlation
        self._sequence = itertools.count()

    def stream(self, channel: Channel, text: str) -> None:
        if channel != "text":
            return
        chunk = StreamChunk(id=self.id, seq=next(self._sequence), text=text)
        self._link.publish(self._topics("stream"), chunk.model_dump_json(), qos=0, correlation=self._correlation)

    def finish(self, answer: Answer) -> None:
        self.on_answered()
        self._send(event_type="done", **vars(answer))

    def fail(self, error: RequestError) -> None:
        log.info("request %r failed: %s", self.id, error.code)
        self.on_failed()
        self._send(event_type="error", error=Fault(code=error.code, message=str(error)))

    def _send(self, **fields: Any) -> None:
        reply = Reply(id=self.id, node=self._node, **fields)
        self._link.publish(self.topic, reply.model_dump_json(), correlation=self._correlation)


class MqttFrontend:
    def __init__(
        self, settings: Settings, jobs: JobQueue, on_online: Callable[[], None], on_mode: Callable[[Mode], None]
    ) -> None:
        self._settings = settings
        self._jobs = jobs
        self._on_online = on_online
        self._on_mode = on_mode
        self._topics = topics = Topics(settings.node)
        self._seen = SeenRequests()
        self._group = Topics.of_group(settings.group) if settings.group else None
        self._birth_topic = discovery.birth_topic(settings.discovery_prefix) if settings.discovery else None
        self._model = self._mode = ""
        heard = [topics("prompt"), topics("cancel"), topics("mode/set"), *filter(None, [self._birth_topic])]
        if self._group:
            heard += [f"$share/{settings.group}/{self._group('prompt')}", self._group("cancel")]
        self._link = Link(
            Broker.from_settings(settings),
            f"edgellm-{settings.node}",
            heard,
            self._receive,
            self._announce,
            will=(topics("status"), OFFLINE),
        )

    def connect(self, giving_up: threading.Event) -> None:
        self._link.connect_patiently(giving_up)

    def present(self, model: str, mode: Mode) -> None:
        """What is served, now and at each connection."""
        self._model, self._mode = model, mode
        self._describe()

    def close(self) -> None:
        self._link.publish(self._topics("status"), OFFLINE, retain=True)
        self._link.close()

    def publish_telemetry(self, payload: str) -> None:
        self._link.publish(self._topics("telemetry"), payload, qos=0)

    def _announce(self) -> None:
        self._link.publish(self._topics("status"), ONLINE, retain=True)
        log.info("online; prompts go to %s", self._topics("prompt"))
        self._describe()

    def _describe(self) -> None:
        self._link.publish(self._topics("mode"), self._mode, retain=True)
        if self._birth_topic:
            topic = discovery.config_topic(self._settings.discovery_prefix, self._settings.node)
            self._link.publish(topic, discovery.device_config(self._settings.node, self._model), retain=True)
        self._on_online()

    def _receive(self, message: MQTTMessage) -> None:
        topics = self._group if self._group and message.topic.startswith(self._group("")) else self._topics
        if message.topic == self._birth_topic:
            if message.payload == ONLINE.encode():
                self._describe()
        elif message.retain:
            if message.payload:
                log.warning("ignored a retained message on %s; publish without the retain flag", message.topic)
        elif message.topic == topics("cancel"):
            is_exact = topics is self._group  # every member hears the group's
            self._jobs.cancel(read_word(bytes(message.payload), "id"), is_exact)
        elif message.topic == topics("mode/set") and message.payload:
            self._set_mode(bytes(message.payload))
        elif message.payload:  # an empty one only clears a retained message
            self._accept(message, topics)

    def _set_mode(self, payload: bytes) -> None:
        word = read_word(payload, "mode").lower()
        for mode in get_args(Mode):
            if mode == word:
                return self._on_mode(mode)
        error = RequestError("invalid_request", f"there is no mode {word!r:.40}; send eco or fast")
        return MqttResponder(self._link, self._settings.node, self._topics, None).fail(error)

    def _accept(self, message: MQTTMessage, topics: Topics) -> None:
        correlation = getattr(message.properties, "CorrelationData", None)
        response_topic = getattr(message.properties, "ResponseTopic", None)
        responder = MqttResponder(self._link, self._settings.node, topics, correlation)
        try:
            try:
                fields = decode_payload(bytes(message.payload))
            except RequestError:
                self._route(responder, response_topic)
                raise
            given_id, reply_to = request_id(fields), fields.get("reply_to")
            if given_id is not None:
                responder.id = given_id
            self._route(responder, reply_to if isinstance(reply_to, str) else response_topic)
            request = parse_request(fields)
            # Without an id or correlation data, only the broker's own flag tells a duplicate from a repeated question.
            is_named = given_id is not None or correlation is not None
            key = fingerprint(message.payload, correlation, response_topic, None if is_named else message.mid)
            if (is_named or message.dup) and key in self._seen:
                log.info("request %r came twice, and is answered once", responder.id)
                return
            self._seen.accepted(key)
            responder.on_answered, responder.on_failed = (
                lambda: self._seen.answered(key),
                lambda: self._seen.forget(key),
            )
            patience = min(self._settings.queue_timeout, getattr(message.properties, "MessageExpiryInterval", 1e9))
            self._jobs.submit(Job(str(responder.id), request, responder, deadline=time.monotonic() + patience))
        except RequestError as error:
            responder.fail(error)

    def _route(self, responder: MqttResponder, topic: str | None) -> None:
        if topic is not None:
            check_reply_topic(topic, self._settings.reply_prefixes)
            responder.topic = topic
