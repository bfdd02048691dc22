"""Ending a named conversation."""

from edge.scheduler.engine_calls import ConversationEnd
from edge.scheduler.job import Job
from edge.scheduler.queue import JobQueue
from tests.support.engine import request_for, words
from tests.support.mqtt import DaemonProcess, Listener, any_broker, wait_for


def test_over_mqtt_it_takes_the_answer_the_history_and_the_files(tmp_path, bundle):
    def ask(name):
        return client.ask({"prompt": f"{name} {words(12)}", "conversation": name})["usage"]

    def files():
        return list((tmp_path / "state/prefixes").glob("*.conversation"))

    settings = {"save_conversations": True, "max_tokens": 4}
    with any_broker(tmp_path) as broker, Listener(broker) as client:
        with DaemonProcess(bundle, broker.url, tmp_path, **settings):
            client.await_status("online")
            first, _ = ask("secret"), ask("other")
        client.await_status("offline")
        assert len(files()) == 2
        with DaemonProcess(bundle, broker.url, tmp_path, **settings):
            client.await_status("online")
            client.send({"id": "long", "prompt": "on", "conversation": "secret", "stream": True, "max_tokens": 99_999})
            client.first("stream", "long")
            client.send("secret", "conversation/end")
            assert client.first("reply", "long")["finish_reason"] == "cancelled"
            wait_for(lambda: "secret" not in (tmp_path / "state/conversations.json").read_text(), "the history to go")
            assert len(files()) == 1
            again = ask("secret")
            assert again["prompt_tokens"] == first["prompt_tokens"] and again["cached_tokens"] < 10
            assert ask("other")["cached_tokens"] > 60
            assert client.ask({}, topic="conversation/end")["error"]["code"] == "invalid_request"


def test_a_later_request_waits_for_the_end():
    jobs, job = JobQueue(2), Job("a", request_for("hi", conversation="hall"), None, float("inf"))
    jobs.submit_engine_call(ConversationEnd("hall"))
    jobs.submit(job)
    assert not jobs.mark_running(job) and jobs.take_engine_call() and jobs.mark_running(job)


def test_an_ending_that_cannot_be_saved_is_an_error_and_can_be_repeated(tmp_path, bundle, broker, client):
    histories, obstacle = tmp_path / "state/conversations.json", tmp_path / "state/conversations.json.partial"
    with DaemonProcess(bundle, broker.url, tmp_path, save_conversations=True, max_tokens=1):
        client.ask({"prompt": "hi", "conversation": "hall"})
        wait_for(histories.exists, "the history to be saved")
        obstacle.mkdir()  # no write succeeds, as on a full disk
        assert "a restart could bring it back" in client.ask("hall", topic="conversation/end")["error"]["message"]
        obstacle.rmdir()
        client.send("hall", "conversation/end")
        wait_for(lambda: "hall" not in histories.read_text(), "the history to go")
