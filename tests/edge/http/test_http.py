"""Through the official clients, and by hand for what they would never send."""

import contextlib
import http.client
import json
import socket

import ollama
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from common.errors import UserError
from edge.http.address import Address
from edge.http.server import MAX_CONNECTIONS
from edge.settings import load_settings
from tests.support.command import refusal
from tests.support.lamp import SCHEMA, TOOLS
from tests.support.mqtt import PATIENCE, free_port, serving, wait_for

HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(scope="module")
def port(bundle, tmp_path_factory):
    with serving(bundle, tmp_path_factory.mktemp("http"), queue_size=1) as port:
        yield port


def send(port, path, body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def metrics(port):
    families = text_string_to_metric_families(send(port, "/metrics")[1])
    return {"/".join([each.name, *each.labels.values()]): each.value for family in families for each in family.samples}


def test_ollamas_client(port):
    client, options = (
        ollama.Client(f"127.0.0.1:{port}", trust_env=False),
        {"seed": 1, "num_predict": 9, "num_ctx": 8192},
    )
    model = client.list().models[0].model
    assert "tools" in client.show(model).capabilities and json.loads(send(port, "/api/version")[1])["version"]
    whole, pieces = (
        client.chat(model, HELLO, options=options),
        list(client.chat(model, HELLO, options=options, stream=True)),
    )
    assert (whole.done_reason, whole.eval_count, [piece.done for piece in pieces]) == (
        "length",
        9,
        [False] * 9 + [True],
    )
    assert whole.message.content == "".join(piece.message.content for piece in pieces)
    assert client.generate(model, "hello", options=options).response == whole.message.content
    assert "".join(each.response for each in client.generate(model, "hello", options=options, stream=True))
    assert client.generate(model).done_reason == "load"
    assert json.loads(client.chat(model, HELLO, format=SCHEMA).message.content).keys() == {"on"}
    assert client.chat(model, HELLO, format=SCHEMA, options={"num_predict": 2}).done_reason == "length"
    with pytest.raises(ollama.ResponseError, match="only text"):
        client.chat(model, [{"role": "user", "content": "look", "images": [b"png"]}])


def test_openais_client(port):
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="sk-0", max_retries=0)
    asking = {"model": client.models.list().data[0].id, "messages": HELLO, "seed": 1}
    whole = client.chat.completions.create(**asking, max_tokens=9)
    chunks = list(
        client.chat.completions.create(
            **asking, max_completion_tokens=9, stream=True, stream_options={"include_usage": True}
        )
    )
    assert whole.choices[0].message.content == "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1])
    assert (chunks[-2].choices[0].finish_reason, chunks[-1].usage.total_tokens) == ("length", whole.usage.total_tokens)
    form = {"type": "json_schema", "json_schema": {"name": "state", "schema": SCHEMA}}
    assert "on" in json.loads(client.chat.completions.create(**asking, response_format=form).choices[0].message.content)
    asking |= {"tools": TOOLS, "tool_choice": "required"}
    with client.chat.completions.stream(**asking) as stream:
        (choice,) = stream.get_final_completion().choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name, list(json.loads(call.function.arguments))) == (
        "tool_calls",
        "lamp",
        ["on"],
    )
    history = [*HELLO, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "done"}]
    assert client.chat.completions.create(model="any", messages=history, max_tokens=3).choices[0].message.content
    cut = client.chat.completions.create(**asking, max_tokens=3).choices[0]
    assert (cut.finish_reason, cut.message.content, cut.message.tool_calls) == ("length", "", None)
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    with pytest.raises(openai.BadRequestError, match="only text"):
        client.chat.completions.create(model="any", messages=image)


@pytest.mark.parametrize("path", ["/api/chat", "/v1/chat/completions"])
@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("hello", 400, "not a JSON object"),
        ('{"messages": [', 400, "not valid JSON"),
        ({"messages": "hello"}, 400, "messages"),
        ({"messages": [3]}, 400, "messages"),
        ({"messages": HELLO, "options": 3, "response_format": 3}, 400, "must be an object"),
        ({"messages": HELLO, "tools": TOOLS * 257}, 400, "at most 256"),
        ({"messages": HELLO, "tool_choice": "required"}, 400, "does not offer"),
        ({"messages": [{"role": "user", "content": "x" * 3000}], "stream": True}, 400, "exceeds the context"),
        ('{"messages": ' + "[" * 50_000 + "]" * 50_000 + "}", 413, "nested"),
        ({"messages": "x" * (1 << 20)}, 413, "over 1048576 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_get_their_status_and_cause(port, path, body, status, cause):
    code, text = send(port, path, body)
    error = json.loads(text)["error"]
    assert code == status and cause in (error["message"] if path.startswith("/v1") else error)


@pytest.mark.parametrize("stream", [True, False])
def test_a_full_queue_says_so_and_hanging_up_cancels(port, stream):
    body = json.dumps({"messages": HELLO, "max_tokens": 1_000_000, "stream": stream})
    before = metrics(port).get("edgellm_answers_total/cancelled", 0)
    with contextlib.ExitStack() as stack:
        for gauge in ("edgellm_busy", "edgellm_queue_length"):
            connection = stack.enter_context(contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)))
            connection.request("POST", "/v1/chat/completions", body)
            wait_for(lambda: metrics(port)[gauge] == 1, gauge)  # noqa: B023
        assert send(port, "/api/chat", {"messages": HELLO})[0] == 503
    wait_for(lambda: metrics(port).get("edgellm_answers_total/cancelled", 0) > before, "the cancellation")
    wait_for(lambda: metrics(port)["edgellm_busy"] + metrics(port)["edgellm_queue_length"] == 0, "an empty queue")


def test_web_pages_cannot_reach_it(port):
    assert send(port, "/health", Host=f"localhost:{port}", Origin=f"http://localhost:{port}") == (
        200,
        '{"status": "ok"}',
    )
    for headers in ({"Host": "rebound.example"}, {"Origin": "http://page.example"}, {"Origin": "null"}, {"Host": "["}):
        assert send(port, "/health", **headers)[0] in (400, 403)
    assert send(port, "/api/pull", {"model": "other"})[0] == 404


def test_connections_are_limited(port):
    with contextlib.ExitStack() as stack:
        for _ in range(MAX_CONNECTIONS + 8):  # an earlier test's may close meanwhile
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        wait_for(lambda: _is_refused(port), "the limit")
    wait_for(lambda: not _is_refused(port), "room")


def _is_refused(port):
    try:
        return send(port, "/health")[0] == 503
    except ConnectionError:
        return True


def test_a_token_guards_every_path_while_the_broker_is_away(tmp_path, bundle):
    (tmp_path / "token").write_text("s3cret\r\n")
    with serving(bundle, tmp_path, f"127.0.0.1:{free_port()}", http_token_file=tmp_path / "token") as port:
        for given in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}):
            assert {send(port, path, **given)[0] for path in ("/health", "/metrics", "/v1/models")} == {401}
        asking = {"messages": HELLO, "max_tokens": 2}
        assert send(port, "/v1/chat/completions", asking, Authorization="Bearer s3cret", Host="board.lan")[0] == 200
        assert "cannot listen" in refusal("serve", bundle, "--http", port, "--mqtt", "off")


def test_addresses():
    def address(text, **settings):
        return str(Address.from_settings(load_settings(http=text, **settings)))

    assert [address(text) for text in ("80", ":80", "http://127.0.0.1:80/")] == ["127.0.0.1:80"] * 3
    assert (address("[::1]"), address("board.lan:80", http_token="t")) == ("[::1]:11434", "board.lan:80")
    for text, cause in [("0.0.0.0:80", "needs a token"), ("localhost:http", "bad HTTP address"), ("99999", "bad")]:
        with pytest.raises(UserError, match=cause):
            address(text)
