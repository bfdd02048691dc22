"""A bad link leaves no lasting damage, and what cannot be sent is told."""

import contextlib

import pytest
from paho.mqtt import client as paho

from edge.mqtt.broker import Broker
from edge.mqtt.link import Link
from edge.mqtt.outbox import MEMORY_SECONDS, OVERDUE_SECONDS, STRIKES, HeldPayload, Outbox
from edge.settings import load_settings
from tests.support.meters import Clock
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto, Relay, wait_for

LARGE = "x" * 3000


@pytest.fixture
def linked(monkeypatch):
    """Links that reconnect without a pause."""
    set_delay = paho.Client.reconnect_delay_set
    monkeypatch.setattr(paho.Client, "reconnect_delay_set", lambda client, *_: set_delay(client, 0.01, 0.01))
    with contextlib.ExitStack() as stack:

        def link_to(url, protocol):
            broker = Broker.from_settings(load_settings(environment={}, mqtt=url, mqtt_protocol=protocol))
            link = stack.enter_context(contextlib.closing(Link(broker, "test", ["in"], print, session_seconds=30)))
            link.connect()
            return link

        yield link_to


def reply(link, text):
    link.publish("edgellm/box/reply", text, shorten=lambda limit: "shortened")


def payloads(client, topic, count):
    return wait_for(lambda: len(heard := client.on(topic)) >= count and [m.payload.decode() for m in heard], topic)


@pytest.mark.parametrize(
    ("protocol", "is_proven", "first"),
    [("5", False, LARGE), ("3.1.1", True, LARGE), ("3.1.1", False, "shortened")],
    ids=["5", "3.1.1 after a larger message", "3.1.1"],
)
def test_service_is_normal_once_the_link_is_sound(tmp_path, linked, protocol, is_proven, first):
    class Flapping(Relay):
        cuts_at = property(lambda relay: b"x" * 100 if relay.cuts < 6 else None, lambda *_: None)

    with Mosquitto(tmp_path) as broker, Listener(broker) as client:
        relay = Flapping(broker)
        link = linked(relay.url, protocol)
        if is_proven:
            link.publish("edgellm/box/config", "y" * 4000)
            wait_for(lambda: not len(link.outbox), "its acknowledgement")
        reply(link, LARGE)
        assert payloads(client, "reply", 1) == [first] and relay.cuts == (6 if first == LARGE else STRIKES)
        relay.cuts = 6
        link.publish("edgellm/box/telemetry", LARGE, qos=0)
        reply(link, LARGE)
        assert payloads(client, "reply", 2)[-1] == payloads(client, "telemetry", 1)[0] == LARGE
        assert link.fault is link.outbox.fault is None


def test_a_retained_message_that_is_given_up_does_not_clear_its_topic(tmp_path, linked):
    with Mosquitto(tmp_path, "allow_anonymous true", "max_packet_size 1500") as broker, Listener(broker) as client:
        link = linked(broker.url, "3.1.1")
        link.publish("edgellm/box/config", LARGE, retain=True)
        reply(link, "after it")
        assert payloads(client, "reply", 1) == ["after it"] and not client.on("config")


def test_what_was_withheld_is_tried_again_later():
    outbox, waiting = Outbox(clock := Clock()), HeldPayload(LARGE, 0, None)
    outbox.admit(waiting, 1)
    for _ in range(STRIKES):
        outbox.note_hang_up()
    assert not outbox.admit(HeldPayload(LARGE, 0, None), 1) and not outbox.take_retry() and "limit" in outbox.fault
    clock.now += MEMORY_SECONDS
    assert outbox.take_retry() and not outbox.take_retry() and outbox.admit(HeldPayload(LARGE, 0, None), 1)


def test_a_reply_that_is_never_acknowledged_is_told():
    outbox, waiting = Outbox(clock := Clock()), HeldPayload("reply", 0, None)
    outbox.admit(waiting, 1)
    assert outbox.fault is None
    clock.now += OVERDUE_SECONDS + 1
    assert "not acknowledged" in outbox.fault


def test_health_tells_when_the_broker_refuses_replies(tmp_path, bundle):
    (tmp_path / "rules").write_text("topic readwrite #\ntopic deny edgellm/closed/in\n")
    with (
        Mosquitto(tmp_path, "allow_anonymous true", f"acl_file {tmp_path}/rules") as broker,
        Listener(broker) as client,
        DaemonProcess(bundle, broker.url, tmp_path, max_tokens=1, telemetry_interval=0.1),
    ):
        client.send({"prompt": "hi", "reply_to": "edgellm/closed/in"})
        (condition,) = client.await_telemetry(lambda telemetry: telemetry["conditions"])["conditions"]
        assert condition["state"] == "replies_failing" and "Not authorized" in condition["cause"]
        client.ask("hi")
        client.await_telemetry(lambda telemetry: not telemetry["conditions"])
