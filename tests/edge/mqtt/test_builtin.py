"""The built-in broker does what Mosquitto does: each test runs against both."""

import contextlib
import queue
import socket

import pytest
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from edge.mqtt.embedded import embedded_broker
from tests.support.mqtt import PATIENCE, Mosquitto

BOTH_VERSIONS = pytest.mark.parametrize("version", [paho.MQTTv311, paho.MQTTv5], ids=["3.1.1", "5"])


@pytest.fixture(scope="module", params=["builtin", "mosquitto"])
def port(request, tmp_path_factory):
    if request.param == "builtin":
        with embedded_broker() as url:
            yield int(url.rpartition(":")[2])
    else:
        with Mosquitto(tmp_path_factory.mktemp("broker"), "allow_anonymous true", "set_tcp_nodelay true") as broker:
            yield broker.port


def properties(kind, **values):
    result = Properties(kind)
    for name, value in values.items():
        setattr(result, name, value)
    return result


class Client:
    """Turns paho's loop itself. Its topics lie under the test's own root."""

    def __init__(self, port, root, version=paho.MQTTv5, name="", is_kept=False, will=None, **asked):
        self._root, self._messages, self._events = root, [], queue.SimpleQueue()
        clean = {} if version == paho.MQTTv5 else {"clean_session": not is_kept}
        self.paho = paho.Client(paho.CallbackAPIVersion.VERSION2, name and root + name, protocol=version, **clean)
        self.paho.on_message = lambda _client, _data, message: self._messages.append(message)
        self.paho.on_connect = self.paho.on_subscribe = self.paho.on_unsubscribe = self.paho.on_publish = (
            self.paho.on_disconnect
        ) = lambda *arguments: self._events.put(arguments[2])
        if will:
            self.paho.will_set(root + will, "gone", 1)
        session = properties(PacketTypes.CONNECT, SessionExpiryInterval=60 * is_kept, **asked)
        options = {"clean_start": not is_kept, "properties": session} if version == paho.MQTTv5 else {}
        self.paho.connect("127.0.0.1", port, **options)
        self.paho.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.was_known = self.next_event().session_present

    def next_event(self):
        for _ in range(PATIENCE):
            if not self._events.empty():
                return self._events.get()
            self.paho.loop(1)
        raise TimeoutError

    def subscribe(self, topic, qos=1, shared="", **options):
        how = {"options": SubscribeOptions(qos, **options)} if options else {"qos": qos}
        self.paho.subscribe(shared + self._root + topic, **how)
        self.next_event()
        return self

    def unsubscribe(self, topic):
        self.paho.unsubscribe(self._root + topic)
        self.next_event()

    def send(self, topic, payload, qos=1, retain=False, **values):
        sent = properties(PacketTypes.PUBLISH, **values) if values else None
        self.paho.publish(self._root + topic, payload, qos, retain, sent)
        self.next_event()

    def messages(self):
        """All since the last call: whatever was on its way comes before the answers to two round trips."""
        for _ in range(2):
            self.unsubscribe("nothing")
        messages, self._messages = self._messages, []
        return messages

    def heard(self):
        return [(m.topic.removeprefix(self._root), m.payload.decode(), m.qos, m.retain) for m in self.messages()]

    def leave(self):
        self.paho.disconnect()
        self.next_event()


@pytest.fixture
def connect(port, request):
    return lambda *arguments, **options: Client(port, f"{request.node.name}/", *arguments, **options)


@BOTH_VERSIONS
def test_retained_messages_reach_only_their_subscribers(connect, version):
    sender = connect(version).subscribe("instance")
    for topic, payload in (("instance", "a"), ("status", "old"), ("status", "new"), ("mode", "x"), ("mode", "")):
        sender.send(topic, payload, retain=True)
    assert connect(version).subscribe("reply").heard() == []
    assert sorted(connect(version).subscribe("+").heard()) == [("instance", "a", 1, True), ("status", "new", 1, True)]
    assert sender.heard() == [("instance", "a", 1, False)]


@BOTH_VERSIONS
def test_the_lower_qos_counts(connect, version):
    sender, listeners = connect(version), [connect(version).subscribe("a/#", qos) for qos in range(3)]
    for qos in range(3):
        sender.send("a", str(qos), qos)
    for wanted, listener in enumerate(listeners):
        assert listener.heard() == [("a", str(qos), min(qos, wanted), False) for qos in range(3)]
    listeners[1].unsubscribe("a/#")
    sender.send("a/b", "later")
    assert [len(listener.heard()) for listener in listeners] == [1, 0, 1]


@BOTH_VERSIONS
def test_a_kept_session_gets_what_it_missed(connect, version):
    connect(version, "kept", is_kept=True).subscribe("a").leave()
    connect(version, "clean").subscribe("a").leave()
    sender = connect(version)
    for qos in (0, 1):
        sender.send("a", str(qos), qos)
    kept, clean = (connect(version, name, is_kept=True) for name in ("kept", "clean"))
    assert (kept.was_known, kept.heard()) == (True, [("a", "1", 1, False)])
    assert (clean.was_known, clean.heard()) == (False, [])


@BOTH_VERSIONS
def test_wills(connect, version):
    listener = connect(version).subscribe("#")
    connect(version, will="polite").leave()
    connect(version, will="cut").paho.socket().close()
    displaced = connect(version, "twin", will="displaced")
    twin = connect(version, "twin")
    assert isinstance(displaced.next_event(), paho.DisconnectFlags) and twin.heard() == []
    assert sorted(listener.heard()) == [("cut", "gone", 1, False), ("displaced", "gone", 1, False)]


def test_mqtt_5s_options_and_properties(connect):
    client, old = connect(), connect(paho.MQTTv311).subscribe("a")
    client.send("a", "early", retain=True)
    client.subscribe("a", retainAsPublished=True, retainHandling=2).subscribe("own", noLocal=True)
    client.send("own", "unheard")
    sent = {"ResponseTopic": "r", "CorrelationData": b"\0\xff", "UserProperty": [("k", "v")]}
    client.send("a", "live", retain=True, MessageExpiryInterval=600, **sent)
    (message,) = client.messages()
    assert message.retain and {name: getattr(message.properties, name) for name in sent} == sent
    assert 0 < message.properties.MessageExpiryInterval <= 600
    assert old.heard() == [("a", "early", 1, False), ("a", "live", 1, False)]


def test_a_message_over_a_clients_limit_is_left_out(connect):
    listener, sender = connect(MaximumPacketSize=500).subscribe("a"), connect()
    for payload in ("x" * 1000, "small"):
        sender.send("a", payload)
    assert listener.heard() == [("a", "small", 1, False)]


def test_a_shared_subscription_takes_turns(connect):
    members, sender = [connect().subscribe("a", shared="$share/g/") for _ in range(2)], connect()
    for index in range(4):
        sender.send("a", str(index))
    assert sorted([payload for _, payload, *_ in member.heard()] for member in members) == [["0", "2"], ["1", "3"]]


CONNECT = b"\x10\x0c\0\4MQTT\4\2\0\0\0\0"


@pytest.mark.parametrize(
    "data",
    [b"\x30\3\0\1a", b"\x10\xff\xff\xff\xff\1", CONNECT + b"\x30\3\0\1#", CONNECT + b"\x30\3\0\x09a", CONNECT * 2],
    ids=["no CONNECT", "a bad length", "a wildcard", "a cut topic", "two CONNECTs"],
)
def test_a_broken_client_is_dropped_alone(port, connect, caplog, data):
    other = connect().subscribe("a")
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as broken:
        broken.sendall(data)
        with contextlib.suppress(ConnectionResetError):
            assert len(broken.recv(64, socket.MSG_WAITALL)) <= 4  # at most a CONNACK, and then the end
    other.send("a", "still here")
    assert other.heard() == [("a", "still here", 1, False)] and not caplog.records
