"""Requests pass each other in the real daemon."""

import json
import signal
import urllib.request

import pytest

from tests.support.command import output, write_tree
from tests.support.mqtt import DaemonProcess, free_port, wait_for

COUNTER = "sys/class/powercap/intel-rapl:0/energy_uj"
SHORT = {"prompt": "hi", "max_tokens": 3}


def test_a_command_passes_a_story_on_every_front_end(tmp_path, bundle, broker, client):
    port = free_port()
    with DaemonProcess(bundle, broker.url, tmp_path, http=port, context=300, threads=1) as daemon:
        client.occupy("story", "background")
        assert client.ask(SHORT | {"priority": "Interactive"})["finish_reason"] == "length"
        client.occupy("other", "normal")
        assert client.ask(SHORT)["finish_reason"] == "length"  # of the same priority
        assert output("ask", "hi", "--mqtt", broker.url, "--priority", "interactive", "--max-tokens", 3)
        client.send(SHORT | {"id": "bad", "priority": "urgent"})
        assert "interactive" in client.first("reply", "bad")["error"]["message"]
        for route in ("api/chat", "v1/chat/completions", "api/generate"):
            fields = {"prompt": "hi"} if "generate" in route else {"messages": [{"role": "user", "content": "hi"}]}
            fields["priority"] = "urgent"
            with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/{route}", json.dumps(fields).encode())
            assert b"interactive" in refusal.value.read()
        daemon.process.send_signal(signal.SIGHUP)
        client.send("story", "cancel")
        story = client.first("reply", "story")
        assert story["finish_reason"] == "cancelled" and story["timing"]["suspended_s"] > 0
        assert client.ask(SHORT)["finish_reason"] == "length" and "reloaded" not in daemon.log
        client.send("other", "cancel")
        daemon.await_log("reloaded")


def test_energy_is_booked_to_the_request_that_used_it(tmp_path, bundle, broker, client):
    write_tree(tmp_path, {COUNTER: 0, COUNTER.replace("energy_uj", "name"): "package-0"})
    with DaemonProcess(bundle, broker.url, tmp_path, sysfs_root=tmp_path, threads=1):
        client.occupy("story", "background")
        write_tree(tmp_path, {COUNTER: 5_000_000})
        client.occupy("command")
        write_tree(tmp_path, {COUNTER: 35_000_000})
        heard = len(client.events("stream", "story"))
        client.send("command", "cancel")
        wait_for(lambda: len(client.events("stream", "story")) > heard, "the story to go on")
        write_tree(tmp_path, {COUNTER: 37_000_000})
        client.send("story", "cancel")
        assert [client.first("reply", name)["energy"]["joules"] for name in ("command", "story")] == [30, 7]
