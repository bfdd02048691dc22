"""Publishes one request's stream and its result."""

import itertools
import logging
import time
import uuid
from bisect import bisect_right
from collections.abc import Callable
from functools import partial

from edge.api.answer import Answer, Channel
from edge.api.errors import RequestError
from edge.api.parsing import EchoedId
from edge.mqtt.events import Fault, ReplyEvent, StreamChunk
from edge.mqtt.link import Link
from edge.mqtt.topics import Topics

log = logging.getLogger(__name__)
REFUSAL_BURST, REFUSALS_A_SECOND = 200, 20
MOST_UNACKNOWLEDGED = 200  # beyond it, the rest of the link's room is kept for accepted requests
WARNING_SECONDS = 60.0


class MqttResponder:
    def __init__(self, link: Link, node: str, topics: Topics, correlation: bytes | None) -> None:
        self.id: EchoedId = uuid.uuid4().hex[:12]
        self.topic = topics("reply")
        self.topics = topics
        self.correlation = correlation
        self.on_result: Callable[[bool], None] = lambda is_whole: None
        self._link = link
        self._node = node
        self._sequence = itertools.count()

    def stream(self, channel: Channel, text: str) -> None:
        if channel != "text":
            return
        chunk = StreamChunk(id=self.id, seq=next(self._sequence), text=text)
        self._link.publish(self.topics("stream"), chunk.model_dump_json(), qos=0, correlation=self.correlation)

    def finish(self, answer: Answer) -> None:
        self.on_result(answer.finish_reason != "cancelled")
        self._send(ReplyEvent(event_type="done", id=self.id, node=self._node, **vars(answer)))

    def fail(self, error: RequestError) -> None:
        if not error.is_reported:  # or else it has its line as a job's result
            log.info("request %r: failed (%s): %s", self.id, error.code, error.without_words)
        self.on_result(False)
        fault = Fault(code=error.code, message=str(error))
        self._send(ReplyEvent(event_type="error", id=self.id, node=self._node, error=fault))

    def _send(self, reply: ReplyEvent) -> None:
        shorten = partial(_shortened, reply)
        self._link.publish(self.topic, reply.model_dump_json(), correlation=self.correlation, shorten=shorten)


def _shortened(reply: ReplyEvent, limit: int) -> str:
    """An error, with as much of the text as fits."""
    fault = Fault(code="too_large", message="the reply is over the broker's packet limit; raise that, or use `stream`")

    def with_text(length: int) -> str:
        short = ReplyEvent(event_type="error", id=reply.id, node=reply.node, text=reply.text[:length], error=fault)
        return short.model_dump_json()

    fitting = bisect_right(range(len(reply.text) + 1), limit, key=lambda length: len(with_text(length).encode()))
    return with_text(fitting - 1) if fitting else ""


class RefusalLimit:
    """Queues at the broker and here are short, so refusals of a flood would displace the answers. A token bucket."""

    def __init__(self) -> None:
        self._tokens, self._filled_at, self._warning_due = float(REFUSAL_BURST), time.monotonic(), 0.0

    def allows(self, unacknowledged: int) -> bool:
        now = time.monotonic()
        self._tokens = min(REFUSAL_BURST, self._tokens + REFUSALS_A_SECOND * (now - self._filled_at))
        self._filled_at = now
        if self._tokens >= 1 and unacknowledged < MOST_UNACKNOWLEDGED:
            self._tokens -= 1
            return True
        if now >= self._warning_due:
            self._warning_due = now + WARNING_SECONDS
            log.warning("so many prompts are refused that some refusals get no reply")
        return False
