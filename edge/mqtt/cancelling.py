"""Finds the requests that a cancel means. Clients choose their own ids, so two may well choose the same."""

import contextlib

from paho.mqtt.client import MQTTMessage

from edge.api.errors import RequestError
from edge.api.parsing import EchoedId, decode_payload, read_word
from edge.mqtt.responder import MqttResponder
from edge.mqtt.topics import Topics
from edge.scheduler.job import Job
from edge.scheduler.queue import JobQueue


def jobs_to_cancel(message: MQTTMessage, jobs: JobQueue, group: Topics | None) -> list[Job]:
    """`group` is given for its own topic, which every member hears. Raises RequestError unless the meaning is plain."""
    payload = bytes(message.payload)
    word, fields = read_word(payload, "id"), decode_payload(payload)
    topic = fields.get("reply_to") or getattr(message.properties, "ResponseTopic", None)
    correlation = getattr(message.properties, "CorrelationData", None)
    named = {
        job: responder
        for job in jobs.jobs()
        if isinstance(responder := job.responder, MqttResponder)
        and _is_named(responder.id, word)
        and topic in (None, responder.topic)
        and group in (None, responder.topics)
    }
    named = {job: each for job, each in named.items() if correlation and each.correlation == correlation} or named
    if len({(responder.topic, responder.correlation) for responder in named.values()}) > 1:
        raise RequestError(
            "invalid_request",
            f"nothing was cancelled, since several clients use the id {word!r:.100}; "
            "send the request's `reply_to`, response topic or correlation data with it",
        )
    if named or group or "id" in fields or topic or correlation or jobs.has_seen(word):
        return list(named)
    return [running] if (running := jobs.running) else []


def _is_named(identity: EchoedId, word: str) -> bool:
    if isinstance(identity, float):  # 1.10 is 1.1
        with contextlib.suppress(ValueError):
            return float(word) == identity
    return word in (str(identity), str(identity).strip())
