"""Hears one topic on a connection of its own, for a meter."""

import logging
import threading
import uuid
from collections.abc import Callable

from paho.mqtt.client import MQTTMessage

from common.errors import UserError
from edge.mqtt.broker import Broker
from edge.mqtt.link import Link

log = logging.getLogger(__name__)


def subscribe(broker: Broker, topic: str, hear: Callable[[bytes], None]) -> Callable[[], None]:
    """Returns at once, with what ends it. What the broker had retained is passed over, since its age is unknown."""

    def receive(message: MQTTMessage) -> None:
        if not message.retain:
            hear(bytes(message.payload))

    link = Link(broker, f"edgellm-meter-{uuid.uuid4().hex[:8]}", [topic], receive, flags_live_retained=False)
    ending = threading.Event()

    def connect() -> None:
        try:
            link.connect_patiently(ending)
        except UserError as error:
            log.error("the meter cannot be heard: %s", error)

    def end() -> None:
        ending.set()
        link.close()

    threading.Thread(target=connect, name="meter", daemon=True).start()
    return end
