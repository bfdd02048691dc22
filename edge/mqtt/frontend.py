"""The daemon's MQTT side: messages become jobs, and results become messages."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import get_args

from paho.mqtt.client import MQTTMessage

from edge.api.errors import RequestError
from edge.api.parsing import decode_payload, parse_request, read_word, request_id
from edge.api.pictures import BadPicture
from edge.api.telemetry import Telemetry
from edge.mqtt import discovery
from edge.mqtt.broker import Broker
from edge.mqtt.cameras import Cameras
from edge.mqtt.cancelling import jobs_to_cancel
from edge.mqtt.duplicates import SeenRequests, fingerprint
from edge.mqtt.link import Link
from edge.mqtt.name_conflict import NameConflictDetector
from edge.mqtt.responder import MqttResponder, RefusalLimit
from edge.mqtt.topics import OFFLINE, ONLINE, Topics, check_reply_topic
from edge.scheduler.engine_calls import ConversationEnd
from edge.scheduler.job import Job
from edge.scheduler.queue import JobQueue
from edge.settings import Settings
from npu.executor import Mode

log = logging.getLogger(__name__)
WITHOUT_BROKER = ". If you have no broker, give `--mqtt builtin` for one on this machine, or `--mqtt off --http 11434`"


class MqttFrontend:
    def __init__(
        self, settings: Settings, jobs: JobQueue, on_online: Callable[[], None], on_mode: Callable[[Mode], None]
    ) -> None:
        self._settings = settings
        self._jobs = jobs
        self._on_online = on_online
        self._on_mode = on_mode
        self._topics = topics = Topics(settings.node)
        self._seen, self._refusals, self._name_conflict = SeenRequests(), RefusalLimit(), NameConflictDetector()
        self._delivered = SeenRequests()
        self._group = Topics.of_group(settings.group) if settings.group else None
        self._birth_topic = discovery.birth_topic(settings.discovery_prefix) if settings.discovery else None
        self._model = self._mode = ""
        self._sees = False
        self._cameras = Cameras(settings.cameras)
        self._retained_on: set[str] = set()  # input topics
        heard = [
            topics("prompt"),
            topics("cancel"),
            topics("conversation/end"),
            topics("mode/set"),
            topics("instance"),
            *filter(None, [self._birth_topic]),
            *self._cameras.topics,
        ]
        if self._group:
            heard += [
                f"$share/{settings.group}/{self._group('prompt')}",
                self._group("cancel"),
                self._group("conversation/end"),
            ]
        self._link = Link(
            Broker.from_settings(settings),
            f"edgellm-{settings.node}",
            heard,
            self._receive,
            self._announce,
            will=(topics("status"), OFFLINE),
            session_seconds=settings.session_seconds,
        )

    @property
    def fault(self) -> str | None:
        """Why the broker cannot be reached."""
        return self._link.fault

    @property
    def sending_fault(self) -> str | None:
        """Why replies do not get through, though the broker can be reached."""
        return None if self._link.fault else self._link.outbox.fault

    @property
    def has_name_conflict(self) -> bool:
        return self._name_conflict.is_present

    def connect(self, giving_up: threading.Event, outlasts_refusal: bool) -> None:
        self._link.connect_patiently(giving_up, WITHOUT_BROKER, outlasts_refusal)

    def present(self, model: str, mode: Mode, sees: bool = False) -> None:
        """What is served, now and at each connection."""
        self._model, self._mode, self._sees = model, mode, sees
        self._describe()

    def close(self) -> None:
        self._link.publish(self._topics("instance"), "", retain=True)
        self._link.publish(self._topics("status"), OFFLINE, retain=True)
        self._link.close()

    def publish_telemetry(self, telemetry: Telemetry) -> None:
        """To fit the broker's packet limit, it loses its oldest requests."""
        topic = self._topics("telemetry")
        while not self._link.outbox.fits(topic, text := telemetry.model_dump_json()) and telemetry.requests:
            telemetry = telemetry.model_copy(update={"requests": telemetry.requests[1:]})
        self._link.publish(topic, text, qos=0)
        if self._link.outbox.take_retry():
            self._describe()

    def _announce(self) -> None:
        self._link.publish(self._topics("instance"), self._name_conflict.new_mark(), retain=True)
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
        elif message.topic in self._cameras.topics:
            self._cameras.hear(message.topic, bytes(message.payload))
        elif message.topic == topics("instance"):
            if self._name_conflict.hear(bytes(message.payload)):
                log.error("another daemon is also named %r, and each displaces the other; set `node`", topics.node)
        elif message.retain and message.payload:
            self._retained_on.add(message.topic)
            log.warning("ignored a retained message on %s; publish without the retain flag", message.topic)
        elif message.retain or (not message.payload and message.topic in self._retained_on):
            self._retained_on.discard(message.topic)  # it is being cleared, which only MQTT 5 flags
        elif self._is_redelivered(message):
            return
        elif message.topic == topics("prompt"):
            self._accept(message, topics)
        else:
            self._obey(message, topics)

    def _obey(self, message: MQTTMessage, topics: Topics) -> None:
        """Only a failure gets a reply, and never under a request's id."""
        responder, payload = MqttResponder(self._link, self._settings.node, topics, None), bytes(message.payload)
        try:
            if message.topic == topics("cancel"):
                self._jobs.cancel(jobs_to_cancel(message, self._jobs, topics if topics is self._group else None))
            elif message.topic == topics("conversation/end"):
                self._end_conversation(payload, responder)
            elif message.topic == topics("mode/set"):
                self._set_mode(payload)
        except RequestError as error:
            self._refuse(responder, error)

    def _is_redelivered(self, message: MQTTMessage) -> bool:
        """The broker flags what it sends again because our acknowledgement was lost."""
        key = fingerprint(message.topic, message.payload, message.mid)
        is_known = bool(message.dup) and key in self._delivered
        if message.qos:
            self._delivered.accepted(key)
        return is_known

    def _end_conversation(self, payload: bytes, responder: MqttResponder) -> None:
        """Templates leave spaces around a name, here or in the requests, so it is ended with and without them."""
        name = read_word(payload, "conversation")
        if not name.strip():
            raise RequestError("invalid_request", "send the name of the conversation to end")
        bare = payload.decode(errors="replace")
        for spelling in {name, name.strip(), bare if bare.strip() == name else name}:
            self._jobs.submit_engine_call(ending := ConversationEnd(spelling))
            ending.result.add_done_callback(partial(_report_failure, responder))

    def _set_mode(self, payload: bytes) -> None:
        word = read_word(payload, "mode").strip().lower()
        for mode in get_args(Mode):
            if mode == word:
                return self._on_mode(mode)
        raise RequestError("invalid_request", f"there is no mode {word!r:.40}; send eco or fast")

    def _accept(self, message: MQTTMessage, topics: Topics) -> None:
        correlation = getattr(message.properties, "CorrelationData", None)
        response_topic = getattr(message.properties, "ResponseTopic", None)
        responder = MqttResponder(self._link, self._settings.node, topics, correlation)
        try:
            try:
                fields = decode_payload(bytes(message.payload), may_hold_pictures=True)
            except RequestError:
                self._route(responder, response_topic)
                raise
            reply_to = fields.get("reply_to")
            try:
                if (given_id := request_id(fields)) is not None:
                    responder.id = given_id
            finally:  # a bad id's refusal is awaited there too
                self._route(responder, reply_to if isinstance(reply_to, str) else response_topic)
            request = parse_request(self._cameras.resolved(fields))
            key = fingerprint(message.payload, correlation, response_topic)
            if given_id is not None or correlation is not None:  # without either, it may be a repeated question
                if key in self._seen:
                    log.info("request %r came twice, and is answered once", responder.id)
                    return
                self._seen.accepted(key)
                responder.on_result = lambda is_whole: (self._seen.answered if is_whole else self._seen.forget)(key)
            patience = min(self._settings.queue_timeout, getattr(message.properties, "MessageExpiryInterval", 1e9))
            self._jobs.submit(Job(str(responder.id), request, responder, deadline=time.monotonic() + patience))
        except BadPicture as error:
            self._refuse(responder, error.for_a_model(self._sees))
        except RequestError as error:
            self._refuse(responder, error)

    def _refuse(self, responder: MqttResponder, error: RequestError) -> None:
        self._jobs.note_refusal(error)
        if self._refusals.allows(len(self._link.outbox)):
            responder.fail(error)
        else:
            responder.on_result(False)

    def _route(self, responder: MqttResponder, topic: str | None) -> None:
        if topic is not None:
            check_reply_topic(topic, self._settings.reply_prefixes)
            responder.topic = topic


def _report_failure(responder: MqttResponder, result: Future[bool]) -> None:
    if isinstance(error := result.exception(), RequestError):
        responder.fail(error)
