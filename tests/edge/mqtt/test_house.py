"""Discovery, groups, and the README's examples."""

import contextlib
import json
import re
import shlex
import subprocess
from collections import Counter

import pytest

from tests.support.builds import ROOT
from tests.support.command import output
from tests.support.house import TOOLS, messages_for
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto, wait_for
from tests.support.outside import program

CONFIG = "homeassistant/device/edgellm_box/config"
GROUP_REPLY = "edgellm/group/house/reply"


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


def test_discovery_is_sent_on_connecting_and_at_each_birth_and_can_be_removed(tmp_path, bundle, broker):
    with Listener(broker) as client, DaemonProcess(bundle, broker.url, tmp_path):
        wait_for(lambda: client.on(CONFIG), "discovery")
        subprocess.run(
            [
                program("mosquitto_pub"),
                "-h",
                "127.0.0.1",
                "-p",
                str(broker.port),
                "-t",
                "homeassistant/status",
                "-m",
                "online",
            ],
            check=True,
        )
        wait_for(lambda: len(client.on(CONFIG)) == 2, "discovery after the birth")
        assert json.loads(client.on(CONFIG)[0].payload)["availability_topic"] == "edgellm/box/status"
        output("forget", "--mqtt", broker.url, "--node", "box")
        wait_for(lambda: client.on(CONFIG)[-1].payload == b"", "the removal")


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_group_answers_each_prompt_once_and_outlives_a_member(tmp_path, bundle, broker, protocol):
    settings = {"group": "house", "queue_size": 64, "mqtt_protocol": protocol, "threads": 1}
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(Listener(broker, node="group/house"))
        for node in "abc":
            (tmp_path / node).mkdir()
        daemons = [stack.enter_context(DaemonProcess(bundle, broker.url, tmp_path / n, n, **settings)) for n in "abc"]

        def ask_all(ids):
            before = len(client.on(GROUP_REPLY))
            for identity in ids:
                client.send({"id": identity, "prompt": "hi", "max_tokens": 3})
            wait_for(lambda: len(client.on(GROUP_REPLY)) >= before + len(ids), "the replies")
            replies = client.events(GROUP_REPLY)[before:]
            assert sorted(reply["id"] for reply in replies if reply["event_type"] == "done") == list(ids)
            return Counter(reply["node"] for reply in replies)

        assert ask_all(range(60)) == dict.fromkeys("abc", 20)
        daemons[0].process.kill()
        wait_for(lambda: client.on("edgellm/a/status")[-1].payload == b"offline", "the will")
        assert ask_all(range(60, 70)) == dict.fromkeys("bc", 5)
        client.occupy("long")
        client.send("somebody else's", "cancel")
        client.send({"id": "short", "prompt": "hi", "max_tokens": 3})
        client.first("reply", "short")
        assert not client.events("reply", "long")
        client.send("long", "cancel")
        assert client.first("reply", "long")["finish_reason"] == "cancelled"


def test_the_manuals_lines_work(tmp_path, bundle, broker):
    lines = re.findall(r"^mosquitto_pub (.*)$", (ROOT / "docs/mqtt.md").read_text(), re.MULTILINE)
    assert len(lines) >= 2
    with Listener(broker, "kitchen") as client, DaemonProcess(bundle, broker.url, tmp_path, "kitchen", max_tokens=60):
        for line in lines:
            subprocess.run(
                [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(broker.port), *shlex.split(line)], check=True
            )
        wait_for(lambda: len(client.on("reply")) == len(lines), "the replies")
        replies = client.events("reply")
    assert all(reply["event_type"] == "done" for reply in replies) and "urgent" in json.loads(replies[-1]["text"])


def test_the_telemetry_has_each_trace_once_and_never_the_words(tmp_path, bundle, broker):
    messages = [each.model_dump() for each in messages_for("Add zanzibar to the chores list")]
    with Listener(broker) as client, DaemonProcess(bundle, broker.url, tmp_path, show_words=True):
        client.ask({"zanzibar": 1})
        client.ask({"messages": messages, "tools": [tool.model_dump() for tool in TOOLS]})
        client.ask({"prompt": "zanzibar", "max_tokens": 1})

        def results():
            return [each for telemetry in client.events("telemetry") for each in telemetry["requests"]]

        wait_for(lambda: len(results()) >= 3, "three results")
    assert [each["outcome"] for each in results()] == ["invalid_request", "tool_calls", "length"]
    trace = results()[1]["trace"]
    assert (trace["decided_by"], trace["calls"][0]["targets"]) == ("matcher", ["Chores"])
    assert not any(b"zanzibar" in message.payload for message in client.on("telemetry"))
