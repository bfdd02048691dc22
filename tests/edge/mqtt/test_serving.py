"""One real daemon behind a real broker."""

import json
import time

import pytest

from tests.support.command import output, refusal
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto, any_broker, wait_for


@pytest.fixture(scope="module")
def broker(tmp_path_factory, bundle):
    folder = tmp_path_factory.mktemp("serving")
    settings = {"queue_size": 2, "max_tokens": 8, "context": 200, "sysfs_root": folder}
    with any_broker(folder) as broker, DaemonProcess(bundle, broker.url, folder, **settings):
        yield broker


@pytest.fixture
def client(broker):
    with Listener(broker) as client:
        client.await_status("online")
        yield client
        assert client.ask("still there?")["event_type"] == "done"


def test_plain_text(client):
    reply = client.ask("hello")
    assert (reply["event_type"], reply["node"], reply["finish_reason"]) == ("done", "box", "length")
    assert (reply["energy"], reply["error"], reply["rolled"], reply["tool_calls"]) == (None, None, False, [])
    assert reply["text"].isascii() and reply["usage"]["completion_tokens"] == 8 <= len(reply["text"])
    assert not client.on("stream")


def test_the_stream_joins_to_the_reply(client):
    reply = client.ask({"id": 7, "prompt": "hello", "stream": True, "max_tokens": 30})
    chunks = client.events("stream", 7)
    assert [chunk["seq"] for chunk in chunks] == list(range(30))
    assert (reply["id"], reply["text"]) == (7, "".join(chunk["text"] for chunk in chunks))


def test_telemetry_without_sensors_is_null(client):
    client.ask("hello")
    telemetry = client.first("telemetry")
    assert [telemetry[key] for key in ("power_w", "energy_kwh", "source", "scope", "temperature_c", "npu_load")] == [
        None
    ] * 6
    assert telemetry["decode_tokens_per_s"] > 0 and 0 < telemetry["cache_tokens"] <= telemetry["context"] == 200


def test_a_named_conversation_rolls(client):
    replies = [client.ask({"prompt": f"turn {turn}", "conversation": "hall"}) for turn in range(9)]
    assert replies[1]["usage"]["cached_tokens"] >= replies[0]["usage"]["prompt_tokens"]
    assert not replies[1]["rolled"] and any(reply["rolled"] for reply in replies)


def test_response_topic_and_correlation_data(client):
    for payload in ("hello", "{broken"):
        client.send(payload, ResponseTopic="edgellm/phone/in", CorrelationData=b"\0\xff")
    client.send({"prompt": "hello", "reply_to": "edgellm/tablet/in"})
    assert client.first("edgellm/tablet/in")["event_type"] == "done"
    assert [message.properties.CorrelationData for message in client.on("edgellm/phone/in")] == [b"\0\xff"] * 2
    assert not client.on("reply")


@pytest.mark.parametrize("topic", ["a/#", "home/lock/set", "edgellm/box/cancel"])
def test_no_reply_goes_to_a_forbidden_topic(client, topic):
    replies = [client.ask({"id": "x", "prompt": "hi", "reply_to": topic}), client.ask("hi", ResponseTopic=topic)]
    assert all("reply topic" in reply["error"]["message"] for reply in replies)
    assert replies[0]["id"] == "x" and not client.on(topic)


@pytest.mark.parametrize(
    ("payload", "code", "cause"),
    [
        (b'{"prompt": ', "invalid_request", "not valid JSON"),
        (b"\xc3\x28", "invalid_request", "not UTF-8"),
        (b" \n", "invalid_request", "empty"),
        (b"", "invalid_request", "empty"),
        (b'{"prompt": "x", "id": NaN}', "invalid_request", "id: give a finite number"),
        (b"{}", "invalid_request", "either `prompt` or `messages`"),
        (b"x" * 2_000_000, "too_large", "2000000 bytes"),
        (b'{"a":' * 40 + b"1" + b"}" * 40, "too_large", "nested"),
        (b'{"a":' * 100_000, "too_large", "nested"),
        (b'{"prompt": "x", "max_token": 1}', "invalid_request", "'max_token' (did you mean 'max_tokens'?)"),
        (b'{"prompt": "x", "temperature": NaN}', "invalid_request", "temperature"),
        (b'{"prompt": "x", "id": {}}', "invalid_request", "id"),
        (b'{"prompt": "\\ud83d", "id": "\\ud83d"}', "invalid_request", "whole characters"),
        (b'{"messages": [{"role": "king"}]}', "invalid_request", "messages.0.role"),
        (b"x " * 400_000, "context_exceeded", "context of 200"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_payloads(client, payload, code, cause):
    reply = client.ask(payload)
    assert (reply["event_type"], reply["error"]["code"]) == ("error", code)
    assert cause in reply["error"]["message"]


def test_a_full_queue_answers_busy_and_cancelling_frees_it(client):
    client.occupy("long")
    for name in ("a", "b", "c"):
        client.send({"id": name, "prompt": "hi"})
    assert client.first("reply", "c")["error"]["code"] == "busy"
    client.send("a", "cancel")
    assert client.first("reply", "a")["finish_reason"] == "cancelled"
    client.send("a", "cancel")  # again, and too late: it must not hit another answer
    client.send({"id": "c", "prompt": "hi"})
    heard = len(client.on("stream"))
    wait_for(lambda: len(client.on("stream")) > heard + 200, "the answer to go on")
    client.send("PRESS", "cancel")
    wait_for(lambda: len(client.events("reply", "c")) == 2, "the retry")
    reasons = [(reply["id"], reply["finish_reason"]) for reply in client.events("reply")[2:]]
    assert reasons == [("long", "cancelled"), ("b", "length"), ("c", "length")]


@pytest.mark.parametrize("identity", [1767000000.123456, 7.0, 10**30, "007", " a "])
def test_an_id_is_echoed_as_it_came_and_cancels_its_request(client, identity):
    client.occupy(identity)
    client.send(str(identity), "cancel")
    reply = client.first("reply")
    assert (repr(reply["id"]), reply["finish_reason"]) == (repr(identity), "cancelled")


def test_a_cancel_never_hits_another_clients_answer(client):
    client.occupy(1)
    client.send({"id": 1, "prompt": "hi", "reply_to": "edgellm/phone/in"})
    for stray in ('{"id": "never sent"}', {"id": 1, "reply_to": "edgellm/tablet/in"}):
        client.send(stray, "cancel")
    for unclear, cause in (("1", "several clients"), ('{"id": ', "not valid JSON"), ({"request": 2}, "no `id`")):
        refusal = client.ask(unclear, topic="cancel")
        assert cause in refusal["error"]["message"] and refusal["id"] != 1
    client.send("1", "cancel", ResponseTopic="edgellm/phone/in")
    assert client.first("edgellm/phone/in")["finish_reason"] == "cancelled"
    heard = len(client.on("stream"))
    wait_for(lambda: len(client.on("stream")) > heard + 200, "the answer to go on")
    assert client.ask("abort", topic="cancel")["id"] == 1


@pytest.mark.parametrize(
    ("name", "ending"), [("den", '{"conversation": " den "}'), ("den", '" den"'), (" den ", " den ")]
)
def test_spaces_around_a_name_do_not_keep_a_conversation_alive(client, name, ending):
    request = {"prompt": "hi", "conversation": name, "max_tokens": 1}
    first = client.ask(request)["usage"]["prompt_tokens"]
    client.send(ending, "conversation/end")
    assert client.ask(request)["usage"]["prompt_tokens"] == first
    client.send(ending, "conversation/end")


@pytest.mark.parametrize("topic", ["conversation/end", "mode/set"])
def test_an_empty_command_is_refused(client, topic):
    assert client.ask(b"", topic=topic)["error"]["code"] == "invalid_request"


def test_a_prompt_expires_behind_a_long_answer(client):
    client.occupy("slow")
    client.send({"id": "late", "prompt": "hi"}, MessageExpiryInterval=2)
    time.sleep(3)
    client.send({"id": "slow"}, "cancel")
    assert client.first("reply", "late")["error"]["code"] == "expired"
    assert client.first("reply", "slow")["finish_reason"] == "cancelled"


def test_the_connection_is_kept_alive_during_a_long_answer(tmp_path, bundle):
    with (
        Mosquitto(tmp_path) as broker,
        Listener(broker) as client,
        DaemonProcess(bundle, broker.url, tmp_path, mqtt_keepalive=1),
    ):
        client.occupy("slow")
        time.sleep(4)
        client.send({"id": "slow"}, "cancel")
        assert client.first("reply", "slow")["finish_reason"] == "cancelled"
        assert [message.payload for message in client.on("status")] == [b"online"]


def test_duplicates_are_answered_once(client):
    payload = {"id": "twice", "prompt": "hi"}
    client.send(payload)
    client.send(payload)
    client.first("reply", "twice")
    client.send(payload)
    for _ in range(2):  # without an id this is somebody asking again
        client.ask("hi")
    assert [reply["id"] == "twice" for reply in client.events("reply")] == [True, False, False]


def test_the_ask_command(broker):
    arguments = ["ask", "hello", "--mqtt", broker.url, "--seed", 1]
    assert output(*arguments) == json.loads(output(*arguments, "--node", "box", "--json"))["text"] + "\n"
    assert "no daemon named attic" in refusal(*arguments, "--node", "attic")
    assert "context_exceeded" in refusal(*arguments, "--system", "x" * 500)
