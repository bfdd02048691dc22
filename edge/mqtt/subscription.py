"""Hears one topic on a connection of its own, for a meter."""

import threading
import uuid
from collections.abc import Callable

from paho.mqtt.client import MQTTMessage

from edge.mqtt.broker import Broker
from edge.mqtt.link import Link


def subscribe(broker: Broker, topic: str, hear: Callable[[bytes], None]) -> Callable[[], None]:
    """Returns at once, with what ends it. What the broker had retained is passed over, since its age is unknown."""

    def receive(message: MQTTMessage) -> None:
        if not message.retain:
            hear(bytes(message.payload))

    link = Link(broker, f"edgellm-meter-{uuid.uuid4().hex[:8]}", [topic], receive, flags_live_retained=False)
    ending = threading.Event()

    def end() -> None:
        ending.set()
        link.close()

    threading.Thread(target=link.connect_patiently, args=[ending], name="meter", daemon=True).start()
    return end
