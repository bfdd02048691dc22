"""An accepted request gets its result, whatever else the broker and its clients do."""

import subprocess

import pytest

from common.process import resident_bytes
from edge.mqtt.broker import Broker
from edge.mqtt.link import Link
from edge.settings import load_settings
from tests.support.command import EDGELLM
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto, Relay, wait_for
from tests.support.outside import program

SHORT = {"prompt": "hi", "max_tokens": 2}


def test_a_flood_displaces_no_answer(tmp_path, bundle):
    with (
        Mosquitto(tmp_path) as broker,
        Listener(broker) as client,
        DaemonProcess(bundle, broker.url, tmp_path, queue_size=11) as daemon,
    ):
        client.occupy("first")
        for index in range(11):
            client.send({"id": index, "prompt": "hi", "max_tokens": 20, "reply_to": "edgellm/phone/in"})
        client.send("first", "cancel")
        flood = [program("mosquitto_pub"), "-L", f"{broker.url}/edgellm/box/prompt", "-l"]
        subprocess.run(flood, input=b'{"prompt": 1, "max_tokens": 0}\n' * 8000, check=True)
        assert all(client.first("edgellm/phone/in", index)["finish_reason"] == "length" for index in range(11))
        daemon.await_log("some refusals get no reply")
        wait_for(lambda: len(client.on("reply")) >= 200, "the first refusals")
        assert len(client.on("reply")) < 2000


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_reply_over_the_brokers_limit_becomes_an_error_with_its_beginning(tmp_path, bundle, protocol):
    settings = {"mqtt_protocol": protocol, "discovery": False, "context": 200, "threads": 1}
    with (
        Mosquitto(tmp_path, "allow_anonymous true", "max_packet_size 1500") as broker,
        Listener(broker) as client,
        DaemonProcess(bundle, broker.url, tmp_path, **settings) as daemon,
    ):
        reply = client.ask({"id": "long", "prompt": "hi", "max_tokens": 1200, "stream": True})
        assert (reply["id"], reply["error"]["code"]) == ("long", "too_large") and len(reply["text"]) > 200
        assert "".join(chunk["text"] for chunk in client.events("stream")).startswith(reply["text"])
        wait_for(lambda: daemon.log.rfind("online;") > daemon.log.rfind("lost the broker"), "a lasting connection")
        assert client.ask(SHORT)["event_type"] == "done"
        assert "packet limit" in daemon.log and ("lost the broker" in daemon.log) == (protocol != "5")


def test_a_huge_payload_never_reaches_the_daemon(tmp_path, bundle):
    with Mosquitto(tmp_path) as broker, DaemonProcess(bundle, broker.url, tmp_path, command=EDGELLM) as daemon:
        before = resident_bytes("VmHWM", daemon.process.pid)
        huge = [program("mosquitto_pub"), "-L", f"{broker.url}/edgellm/box/prompt", "-q", "1", "-s"]
        subprocess.run(huge, input=b"x" * 100_000_000, check=True)
        with Listener(broker) as client:
            assert client.ask(SHORT)["event_type"] == "done"
        assert resident_bytes("VmHWM", daemon.process.pid) < before + 50_000_000


def test_a_prompt_sent_during_a_reconnection_is_answered_and_a_cancelled_id_may_come_again(tmp_path, bundle):
    with Mosquitto(tmp_path) as broker, Listener(broker) as client:
        relay = Relay(broker)
        with DaemonProcess(bundle, relay.url, tmp_path):
            client.await_status("online")
            relay.cut()
            client.send(SHORT | {"id": "meanwhile"})
            relay.is_open = True
            assert client.first("reply", "meanwhile")["event_type"] == "done"
            for count in (1, 2):
                heard = len(client.on("stream"))
                client.occupy("again")
                wait_for(lambda: [c for c in client.events("stream")[heard:] if c["seq"] == 0], "its start")  # noqa: B023
                client.send("again", "cancel")
                wait_for(lambda: len(client.events("reply", "again")) == count, "its reply")  # noqa: B023


def subscribed_link(relay):
    """With the prompts that it has heard, and an entry for each time that it has subscribed."""
    heard, ready = [], []
    address = Broker.from_settings(load_settings(environment={}, mqtt=relay.url))
    link = Link(address, "test", ["edgellm/box/prompt"], heard.append, lambda: ready.append(1), session_seconds=600)
    link.connect()
    wait_for(lambda: ready, "the subscription")
    return link, heard, ready


def test_a_prompt_sent_just_after_the_brokers_first_restart_is_heard(tmp_path):
    with Mosquitto(tmp_path, "allow_anonymous true", "persistence true") as broker:
        link, heard, ready = subscribed_link(relay := Relay(broker))
        relay.cut()
        broker.stop()
        broker.start()
        with Listener(broker) as client:
            client.send("meanwhile")
            relay.is_open = True
            wait_for(lambda: len(ready) == 2, "the reconnection")
            client.send("later")
            assert wait_for(lambda: heard, "a prompt")[0].payload == b"meanwhile"
        link.close()


def test_after_a_long_gap_no_stale_prompt_runs(tmp_path, monkeypatch):
    """The broker still holds the session; only our own clock says that it is too old."""
    with Mosquitto(tmp_path) as broker, Listener(broker) as client:
        link, heard, ready = subscribed_link(relay := Relay(broker))
        relay.cut()
        wait_for(lambda: link.fault, "the loss")
        client.send("stale")
        monkeypatch.setattr(link, "_lost_at", link._lost_at - 600)
        relay.is_open = True
        wait_for(lambda: len(ready) == 2, "the reconnection")
        client.send("fresh")
        assert [message.payload for message in wait_for(lambda: heard, "a prompt")] == [b"fresh"]
        link.close()


def test_two_daemons_with_one_name_say_so(tmp_path, bundle):
    (other := tmp_path / "other").mkdir()
    with Mosquitto(tmp_path) as broker, DaemonProcess(bundle, broker.url, tmp_path) as first:
        assert "also named" not in first.log
        with DaemonProcess(bundle, broker.url, other) as second:
            for daemon in (first, second):
                daemon.await_log("another daemon is also named 'box'")
