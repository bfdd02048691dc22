"""Clients that misbehave, against a server with no model behind it."""

import gzip
import http.client
import json
import logging
import socket
from contextlib import closing
from types import SimpleNamespace

import pytest

from edge.http import server
from edge.scheduler.queue import JobQueue
from edge.settings import load_settings
from npu.bundle.reader import open_bundle
from tests.support.mqtt import PATIENCE, free_port, wait_for

TOKEN = {"Authorization": "Bearer s3cret"}


@pytest.fixture
def served(bundle, monkeypatch, caplog):
    monkeypatch.setattr(server, "READ_SECONDS", 2)
    caplog.set_level(logging.DEBUG)
    port, jobs, manifest = free_port(), JobQueue(4), open_bundle(bundle).manifest
    with closing(server.HttpServer(load_settings(http=port, http_token="s3cret"), jobs)) as http_server:
        http_server.start(list)
        http_server.serve(lambda: manifest, None)
        yield SimpleNamespace(port=port, jobs=jobs)


def post(port, path, body, headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("POST", path, body, headers)
        return connection.getresponse().status


@pytest.mark.parametrize("path", ["/api/chat", "/api/generate", "/v1/chat/completions"])
def test_a_body_that_is_too_large_gets_413_however_it_comes(served, path):
    body = json.dumps({"prompt": "x" * 1_100_000}).encode()
    assert post(served.port, path, body, TOKEN) == 413
    assert post(served.port, path, iter([body]), TOKEN) == 413
    assert post(served.port, path, gzip.compress(body * 40), TOKEN | {"Content-Encoding": "gzip"}) == 413


def test_refusals_are_logged_without_anything_that_the_client_wrote(served, caplog):
    assert post(served.port, "/api/chat?s3cret", b"{}", {"Authorization": "Bearer s3cre"}) == 401
    assert post(served.port, "/s3cret", b"{}", TOKEN) == 404
    assert post(served.port, "/api/chat", b'{"messages": [{"role": "s3cret"}]}', TOKEN) == 400
    head = b"POST /api/chat HTTP/1.1\r\nHost: a\r\n"
    for broken in (b"Authorization Bearer s3cret\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\ns3cret prompt\r\n"):
        with socket.create_connection(("127.0.0.1", served.port)) as client:
            client.sendall(head + broken)
            assert client.recv(12).endswith(b" 400")
    assert "s3cre" not in caplog.text and "failed with Bad" in caplog.text
    assert all(text in caplog.text for text in ("401 for /api/chat", "404 for an unknown route", "400 for /api/chat"))


def test_a_client_that_stops_reading_loses_its_answer(served):
    with closing(http.client.HTTPConnection("127.0.0.1", served.port)) as connection:
        connection.request("POST", "/api/generate", b'{"prompt": "hi"}', TOKEN)
        (job,) = wait_for(served.jobs.jobs, "the job")
        for _ in range(1000):
            job.responder.stream("text", "x" * 10_000)  # this would block if the scheduler had to wait for the client
        assert post(served.port, "/api/show", b"{}", TOKEN) == 200
        wait_for(lambda: job.is_cancelled, "the cancellation")
