"""What systemd hears, on a socket of the test's own. `tests.appliance` boots a real one."""

import logging
import signal
import socket
import threading
import time

import pytest

from edge.daemon.systemd import JournalFormatter
from tests.support.command import write_tree
from tests.support.mqtt import DaemonProcess, Mosquitto, stalling, wait_for


@pytest.fixture
def heard(tmp_path_factory, monkeypatch):
    path, lines = tmp_path_factory.mktemp("run") / "notify", []
    monkeypatch.setenv("NOTIFY_SOCKET", str(path))
    monkeypatch.setenv("WATCHDOG_USEC", "400000")

    def listen():
        while message := channel.recv(4096):
            lines.extend(message.decode().splitlines())

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.bind(str(path))
        (thread := threading.Thread(target=listen)).start()
        yield lines
        channel.sendto(b"", str(path))
        thread.join()


def await_more(heard, line, more=1):
    count = heard.count(line)
    wait_for(lambda: heard.count(line) >= count + more, line)


def test_the_life_of_the_service(tmp_path, bundle, broker, client, heard):
    with DaemonProcess(bundle, broker.url, tmp_path) as daemon:
        await_more(heard, "WATCHDOG=1")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.await_log("reloaded")
    wait_for(lambda: "STOPPING=1" in heard, "the stop")
    assert heard[0].startswith("EXTEND_TIMEOUT_USEC=") and heard.index("READY=1") < heard.index("WATCHDOG=1")
    states = [line for line in heard if line in ("READY=1", "RELOADING=1", "STOPPING=1")]
    assert states == ["READY=1", "RELOADING=1", "READY=1", "STOPPING=1"]


def test_the_watchdog_is_fed_only_while_the_engine_advances(tmp_path, bundle, broker, client, heard):
    stall = tmp_path / "stall"
    with DaemonProcess(bundle, broker.url, tmp_path, variables=stalling(stall), stall_timeout=1) as daemon:
        client.occupy("long")
        await_more(heard, "WATCHDOG=1", 8)  # longer than the stall timeout
        client.send({"id": "waiting", "prompt": "hi"})
        stall.touch()
        assert [client.first("reply", name)["error"]["code"] for name in ("long", "waiting")] == ["stalled"] * 2
        assert client.ask("late")["error"]["code"] == "stalled"
        count = heard.count("WATCHDOG=1")
        time.sleep(1)
        assert heard.count("WATCHDOG=1") == count

        stall.unlink()
        await_more(heard, "WATCHDOG=1")
        assert client.ask({"prompt": "again", "max_tokens": 2})["finish_reason"] == "length"
        client.occupy("last")
        stall.touch()
        client.first("reply", "last")
        assert daemon.stop() == 1
    assert len(client.events("reply")) == 5


def test_the_password_comes_as_a_credential(tmp_path, bundle, monkeypatch):
    with Mosquitto.with_user(tmp_path, "ann", "pass word") as broker:
        monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(write_tree(tmp_path, {"edgellm_mqtt_password": "pass word"})))
        with DaemonProcess(bundle, broker.url, tmp_path, mqtt_username="ann") as daemon:
            assert "pass word" not in daemon.log


def test_every_line_of_the_journal_has_its_priority():
    record = logging.LogRecord("edge", logging.ERROR, "", 0, "one\ntwo", None, None)
    assert JournalFormatter().format(record) == "<3>one\n<3>two"
