"""A real Mosquitto on loopback, a plain client, and the real daemon as a process."""

import contextlib
import getpass
import json
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.command import EDGELLM
from tests.support.fork_server import Fork, can_fork
from tests.support.outside import has_program, program

PATIENCE = 60
BUILT_IN_BROKER = """
import sys
from edge.mqtt.embedded import embedded_broker

with embedded_broker() as url:
    print(url, flush=True)
    sys.stdin.read()
"""


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Mosquitto:
    def __init__(self, folder, *lines):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config = folder / f"mosquitto-{self.port}.conf"
        common = [f"user {getpass.getuser()}", f"persistence_location {folder}/", f"listener {self.port} 127.0.0.1"]
        self._config.write_text("\n".join([*common, *(lines or ["allow_anonymous true"]), ""]))
        self._process = None

    @classmethod
    def with_user(cls, folder, name, password):
        subprocess.run([program("mosquitto_passwd"), "-c", "-b", folder / "users", name, password], check=True)
        return cls(folder, f"password_file {folder}/users")

    def start(self):
        self._process = subprocess.Popen([program("mosquitto"), "-c", self._config], stderr=subprocess.DEVNULL)
        wait_for(self._is_listening, "Mosquitto")

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()

    def _is_listening(self):
        assert self._process.poll() is None, "Mosquitto ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


@contextlib.contextmanager
def any_broker(folder):
    """Mosquitto. Where it is not installed, the built-in one."""
    if has_program("mosquitto"):
        with Mosquitto(folder) as broker:
            yield broker
    else:
        # In a process of its own, or it would fall behind a tiny model's stream.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", BUILT_IN_BROKER], text=True, **pipes) as process:
            url = process.stdout.readline().strip()
            yield SimpleNamespace(url=url, port=int(url.rpartition(":")[2]))


class Relay:
    """Stands between a client and the broker, so that only that client's connection can be cut."""

    def __init__(self, broker, cuts_at=None):
        """A connection is cut, and those bytes lost, wherever `cuts_at` passes."""
        self.is_open, self.cuts_at, self.cuts = True, cuts_at, 0
        self._listener, self._ends = socket.create_server(("127.0.0.1", 0)), []
        self.url = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, args=[broker.port], daemon=True).start()

    def cut(self):
        self.is_open = False
        while self._ends:
            with contextlib.suppress(OSError), self._ends.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self, port):
        while near := self._listener.accept()[0]:
            if not self.is_open or (far := socket.socket()).connect_ex(("127.0.0.1", port)):
                near.close()
                continue
            self._ends += (pair := [near, far])
            for ends in (pair, pair[::-1]):
                threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if self.cuts_at and self.cuts_at in data:
                    self.cuts += 1
                    break
                sink.sendall(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Listener:
    """Hears every topic. Its session outlasts a restart of a broker with persistence."""

    def __init__(self, broker, node="box"):
        self._by_topic = defaultdict(list)
        self._node = node
        subscribed = threading.Event()
        self._client = paho.Client(paho.CallbackAPIVersion.VERSION2, uuid.uuid4().hex, protocol=paho.MQTTv5)
        self._client.on_connect = lambda client, *_: client.subscribe("#", qos=1)
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.on_message = lambda _client, _data, message: self._by_topic[message.topic].append(message)
        session = Properties(PacketTypes.CONNECT)
        session.SessionExpiryInterval = PATIENCE
        self._client.connect("127.0.0.1", broker.port, clean_start=False, properties=session)  # or it is not saved
        self._client.loop_start()
        assert subscribed.wait(PATIENCE)

    def send(self, payload, topic="prompt", retain=False, **fields):
        properties = Properties(PacketTypes.PUBLISH)
        for name, value in fields.items():
            setattr(properties, name, value)
        payload = json.dumps(payload) if isinstance(payload, dict) else payload
        self._client.publish(f"edgellm/{self._node}/{topic}", payload, 1, retain, properties).wait_for_publish(PATIENCE)

    def on(self, topic):
        topic = topic if "/" in topic else f"edgellm/{self._node}/{topic}"
        return [*self._by_topic[topic]]

    def events(self, topic, identity=None):
        events = [json.loads(message.payload) for message in self.on(topic)]
        return [event for event in events if identity is None or event["id"] == identity]

    def first(self, topic, identity=None):
        return wait_for(lambda: self.events(topic, identity), f"{topic} {identity}")[0]

    def ask(self, payload, **options):
        """The next reply, whatever its id."""
        count = len(self.on("reply"))
        self.send(payload, **options)
        return wait_for(lambda: self.events("reply")[count:], "a reply")[0]

    def occupy(self, identity, priority="interactive"):
        """Starts an answer that runs until it is cancelled, and by default lets none pass."""
        self.send({"id": identity, "prompt": "go on", "stream": True, "max_tokens": 100_000, "priority": priority})
        self.first("stream", identity)

    def await_telemetry(self, condition):
        """The next message that meets it."""
        count = len(self.on("telemetry"))
        return wait_for(lambda: [*filter(condition, self.events("telemetry")[count:])], "such telemetry")[0]

    def await_status(self, status):
        wait_for(lambda: [message.payload.decode() for message in self.on("status")][-1:] == [status], status)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()


def stalling(path):
    """The variables that make a daemon's executor hang while the file exists."""
    return {
        "PYTHONPATH": f"{Path(__file__).with_name('stalling')}:{Path(__file__).parents[2]}",
        "TEST_STALL_FILE": str(path),
    }


class DaemonProcess:
    def __init__(self, bundle, url, folder, node="box", variables=(), command=None, **settings):
        """It is a fork where it can be. A test of the process itself, such as of its threads, gives a `command`."""
        self._log = folder / f"daemon-{uuid.uuid4().hex}.log"
        environment = os.environ | {f"EDGELLM_{name.upper()}": str(value) for name, value in settings.items()}
        arguments = ["serve", bundle, "--mqtt", url, "--node", node, "--state-dir", folder / "state"]
        environment |= dict(variables)
        with self._log.open("wb") as log:
            if command is None and can_fork(environment):
                self.process = Fork(arguments, environment, stderr=self._log)
            else:
                self.process = subprocess.Popen([*(command or EDGELLM), *arguments], env=environment, stderr=log)

    @property
    def log(self):
        return self._log.read_text()

    def await_log(self, text, count=1):
        def has_logged():
            assert self.process.poll() is None, self.log
            return self.log.count(text) >= count

        wait_for(has_logged, f"{text!r} in the daemon's log")

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def __enter__(self):
        try:
            self.await_log("online;")
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()


@contextlib.contextmanager
def serving(bundle, folder, mqtt="off", **settings):
    port = free_port()
    daemon = DaemonProcess(bundle, mqtt, folder, http=port, **{"max_tokens": 200} | settings)
    try:
        daemon.await_log("serving HTTP")
        yield port
    finally:
        assert daemon.stop() == 0 and "Traceback" not in daemon.log
