import json
import subprocess
import urllib.request

import pytest

from common.errors import UserError
from edge.daemon.service import Daemon
from edge.http.address import Address
from edge.mqtt.broker import Broker
from edge.mqtt.link import Link
from edge.settings import load_settings
from tests.support.command import edgellm, output, refusal
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto, Relay, free_port, serving, wait_for
from tests.support.outside import program


def connect(url, **settings):
    ready = []
    broker = Broker.from_settings(load_settings(environment={}, mqtt=url, **settings))
    link = Link(broker, "test", ["a"], print, lambda: ready.append(True), will=("status", "offline"))
    link.connect()
    try:
        return wait_for(lambda: ready, "the subscription")
    finally:
        link.close()


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_retained_prompts_never_run(tmp_path, bundle, protocol):
    with Mosquitto(tmp_path) as broker, Listener(broker) as client:
        client.send({"id": "stale", "prompt": "unlock the door"}, retain=True)
        for start in range(2):
            with DaemonProcess(bundle, broker.url, tmp_path, mqtt_protocol=protocol, max_tokens=2):
                if start:
                    client.send(b"", retain=True)
                client.ask({"id": start, "prompt": "hi"})
        assert [reply["id"] for reply in client.events("reply")] == [0, 1]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_an_answer_finished_while_the_broker_is_down_arrives(tmp_path, bundle, protocol):
    with (
        Mosquitto(tmp_path, "allow_anonymous true", "persistence true") as broker,
        Listener(broker) as client,
        DaemonProcess(bundle, broker.url, tmp_path, mqtt_protocol=protocol, context=200) as daemon,
    ):
        client.send({"id": "long", "prompt": "hi", "stream": True, "max_tokens": 1500})
        client.first("stream")
        broker.stop()
        daemon.await_log("request 'long': length")
        assert not client.on("reply")
        broker.start()
        assert client.first("reply", "long")["usage"]["completion_tokens"] == 1500
        daemon.await_log("online;", count=2)
        assert client.ask({"id": "next", "prompt": "hi", "max_tokens": 1})["id"] == "next"


def test_the_broker_may_start_later(tmp_path, bundle):
    broker = Mosquitto(tmp_path)
    daemon = DaemonProcess(bundle, broker.url, tmp_path)
    try:
        daemon.await_log("cannot reach the broker")
        assert "--mqtt builtin" in daemon.log and "--mqtt off" in daemon.log
        with broker, Listener(broker) as client:
            client.await_status("online")
    finally:
        daemon.stop()


def test_asking_without_a_broker():
    assert "cannot reach the broker" in refusal("ask", "hi", "--mqtt", f"127.0.0.1:{free_port()}")


def test_falls_back_for_a_broker_without_mqtt_5(tmp_path):
    with Mosquitto(tmp_path) as broker:
        relay = Relay(broker, cuts_at=b"\0\4MQTT\5")
        assert connect(relay.url) and relay.cuts == 1


def test_a_refusing_broker_does_not_end_a_daemon_that_serves_http(tmp_path, bundle):
    def conditions():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/health") as response:
            return str(json.load(response).get("conditions"))

    with (
        Mosquitto.with_user(tmp_path, "me", "right") as broker,
        serving(bundle, tmp_path, broker.url.replace("//", "//me:wrong@")) as port,
    ):
        wait_for(lambda: "check the user name and password" in conditions(), "the cause")
        assert "broker_unreachable" in conditions()


def test_http_can_be_turned_off(tmp_path):
    settings = load_settings(environment={"EDGELLM_HTTP": "11434"}, http=" Off", mqtt="off")
    with pytest.raises(UserError, match="nobody could ask"):
        Daemon(lambda: settings)


@pytest.mark.parametrize(
    ("encoding", "cause"), [("utf-16", "UTF-16"), ("utf-16-le", "UTF-16"), ("cp1252", "not UTF-8")]
)
def test_a_secret_in_another_encoding_is_named(tmp_path, encoding, cause):
    (path := tmp_path / "secret").write_text("sécret\r\n", encoding)
    settings = load_settings(
        environment={}, http="1", http_token_file=path, mqtt_username="me", mqtt_password_file=path
    )
    for reader in (Address, Broker):
        with pytest.raises(UserError, match=f"secret is {cause}.*save it as UTF-8"):
            reader.from_settings(settings)


def test_passwords(tmp_path, bundle):
    (tmp_path / "secret").write_text("p@ss\r\n")
    with Mosquitto.with_user(tmp_path, "me", "p@ss") as broker:
        assert connect(broker.url, mqtt_username="me", mqtt_password_file=tmp_path / "secret", mqtt_protocol="3.1.1")
        assert connect(broker.url.replace("//", "//me:p%40ss@"))
        result = edgellm("serve", bundle, "--mqtt", broker.url.replace("//", "//me:hunter2@"), "--state-dir", tmp_path)
        assert result.returncode == 2 and "check the user name and password" in result.stderr
        assert "hunter2" not in result.stderr


def test_tls_with_client_certificates(tmp_path, bundle):
    def certificate(name, *options):
        files = ["-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.pem", "-subj", f"/CN={name}"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        subprocess.run([program("openssl"), "req", "-x509", *key, *files, *options], check=True, capture_output=True)

    certificate("ca", "-addext", "keyUsage=keyCertSign")
    for name in ("server", "client"):
        issuer = ["-CA", tmp_path / "ca.pem", "-CAkey", tmp_path / "ca.key"]
        certificate(name, *issuer, "-addext", "subjectAltName=IP:127.0.0.1")
    files = [f"cafile {tmp_path}/ca.pem", f"certfile {tmp_path}/server.pem", f"keyfile {tmp_path}/server.key"]
    ours = {"mqtt_ca_file": "ca.pem", "mqtt_cert_file": "client.pem", "mqtt_key_file": "client.key"}
    (tmp_path / "ask.toml").write_text("".join(f'{key} = "{name}"\n' for key, name in ours.items()))
    with Mosquitto(tmp_path, *files, "require_certificate true", "use_identity_as_username true") as broker:
        url = broker.url.replace("mqtt:", "mqtts:")
        with DaemonProcess(bundle, url, tmp_path, config=tmp_path / "ask.toml"):
            assert output("ask", "hi", "--mqtt", url, "--config", tmp_path / "ask.toml", "--max-tokens", 3).strip()
        with pytest.raises(UserError, match="cannot trust"):
            connect(url)
        with pytest.raises(UserError, match="client certificate"):
            connect(url, mqtt_ca_file=tmp_path / "ca.pem")
