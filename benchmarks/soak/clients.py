"""Each client sends a request, waits for its result, and returns the outcome's name."""

import http.client
import json
import random
import threading
import time
from collections import defaultdict
from contextlib import closing

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from benchmarks.soak.requests import BAD, PICTURES, good_request, question

PATIENCE_SECONDS = 60  # a story waits for many commands
CANCELLED_SHARE = 0.05
SILENCE, DAMAGED = "no result", "weights changed"


class MqttClient:
    """Its session outlasts a restart of the broker, and so do its replies."""

    def __init__(self, port: int, name: str) -> None:
        self.replies: defaultdict[str, list[bytes]] = defaultdict(list)  # by correlation data
        self.suspended = 0
        self._topic, self._arrived = f"edgellm/soak/{name}", threading.Condition()
        self._client = paho.Client(paho.CallbackAPIVersion.VERSION2, name, protocol=paho.MQTTv5)
        self._client.on_connect = lambda client, *_: client.subscribe(self._topic, qos=1)
        self._client.on_message = lambda _client, _data, message: self._hear(message)
        session = Properties(PacketTypes.CONNECT)
        session.SessionExpiryInterval = 600
        self._client.connect("127.0.0.1", port, clean_start=False, properties=session)
        self._client.loop_start()

    def ask(self, name: str, rng: random.Random, kind: str) -> str:
        is_bad, way_back = kind == "bad", Properties(PacketTypes.PUBLISH)
        way_back.ResponseTopic, way_back.CorrelationData = self._topic, name.encode()
        payload = rng.choice(BAD) if is_bad else json.dumps(good_request(rng, kind) | {"id": name})
        self._client.publish("edgellm/box/prompt", payload, 1, properties=way_back)
        if not is_bad and rng.random() < CANCELLED_SHARE:
            time.sleep(rng.uniform(0, 0.3))
            self._client.publish("edgellm/box/cancel", name, 1)
        with self._arrived:
            if not self._arrived.wait_for(lambda: name in self.replies, PATIENCE_SECONDS):
                return SILENCE
        reply = json.loads(self.replies[name][0])
        self.suspended += bool(reply["timing"] and reply["timing"]["suspended_s"])
        if reply["error"] and "changed while in use" in reply["error"]["message"]:
            return DAMAGED
        return reply["error"]["code"] if reply["error"] else reply["finish_reason"]

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _hear(self, message: paho.MQTTMessage) -> None:
        with self._arrived:
            self.replies[message.properties.CorrelationData.decode()].append(message.payload)
            self._arrived.notify()


class HttpClient:
    def __init__(self, port: int) -> None:
        self._port = port

    def ask(self, name: str, rng: random.Random, kind: str) -> str:
        """Its good requests are plain, or have a picture."""
        good = {"prompt": question(rng), "stream": rng.random() < 0.5, "options": {"num_predict": 8}}
        is_bad, good["images"] = kind == "bad", rng.sample(PICTURES, kind == "picture")
        body = rng.choice([BAD[0], *BAD[4:6], BAD[7], *BAD[-2:]]) if is_bad else json.dumps(good)
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE_SECONDS)) as connection:
            try:
                connection.request("POST", "/api/generate", body)
                if not is_bad and rng.random() < CANCELLED_SHARE:
                    time.sleep(rng.uniform(0, 0.3))
                    return "HTTP hung up"
                response = connection.getresponse()
                last = json.loads(response.read().splitlines()[-1])
            except OSError:
                return f"HTTP {SILENCE}"
        if "changed while in use" in last.get("error", ""):
            return DAMAGED
        return f"HTTP {response.status}" if last.get("done") or last.get("error") else f"HTTP {SILENCE}"
