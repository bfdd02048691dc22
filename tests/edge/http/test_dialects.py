"""The translations, with the test in the model's place: no tiny model reasons, or calls a tool of its own accord."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace
from urllib.request import urlopen

import anthropic
import ollama
import openai
import pytest

from edge.api.answer import Piece
from edge.api.errors import RequestError
from edge.api.messages import ToolCall
from edge.http import anthropic as messages
from edge.http import exchange, responses
from edge.http.server import HttpServer
from edge.scheduler.queue import NEVER_STARTED, JobQueue
from edge.settings import load_settings
from npu.bundle.reader import open_bundle
from tests.support.lamp import SCHEMA, TOOLS
from tests.support.mqtt import PATIENCE, free_port, wait_for

HI = [{"role": "user", "content": "Hi."}]
PIECES = [Piece("reasoning", "It is "), Piece("reasoning", "dark."), Piece("text", "At once.")]
IMAGE = {"type": "image", "source": {"type": "base64", "data": ""}}


@pytest.fixture(scope="module")
def served(bundle):
    port, jobs, manifest = free_port(), JobQueue(4), open_bundle(bundle).manifest
    url = f"http://127.0.0.1:{port}"
    with closing(HttpServer(load_settings(http=port), jobs)) as server:
        server.start(list)
        server.serve(lambda: manifest, None)
        yield SimpleNamespace(
            jobs=jobs,
            anthropic=anthropic.Anthropic(base_url=url, api_key="k", max_retries=0, timeout=PATIENCE),
            openai=openai.OpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0, timeout=PATIENCE),
            ollama=ollama.Client(url, trust_env=False, timeout=PATIENCE),
        )


@contextmanager
def answering(served, *calls, after=None):
    """Reasons, speaks and calls. Yields what was asked."""
    seen = SimpleNamespace()

    def answer():
        (job,) = wait_for(served.jobs.jobs, "the job")
        served.jobs.mark_running(job)
        seen.request, job.run_seconds = job.request, 1
        if after:
            after.wait(PATIENCE)
        for piece in PIECES if job.request.stream else ():
            job.responder.stream(*piece)
        made = tuple(ToolCall(function={"name": name, "arguments": arguments}) for name, arguments in calls)
        said = {"text": "At once.", "reasoning": "It is dark.", "finish_reason": "tool_calls" if calls else "stop"}
        served.jobs.deliver(job, replace(NEVER_STARTED, tool_calls=made, **said))

    thread = threading.Thread(target=answer)
    thread.start()
    yield seen
    thread.join()


def history(request):
    return [
        (each.role, each.content, each.reasoning, [(c.function.name, c.function.arguments) for c in each.tool_calls])
        for each in request.messages[1:]
    ]


def called(*calls):
    return [("assistant", "At once.", "It is dark.", list(calls)), *[("tool", "done", None, [])] * len(calls)]


def test_ollamas_round_trip(served):
    with answering(served, ("lamp", {"on": True})):
        parts = [each.message for each in served.ollama.chat("any", HI, tools=TOOLS, think=True, stream=True)]
    said = {name: "".join(part.get(name) or "" for part in parts) for name in ("content", "thinking")}
    asked = [*HI, parts[-1].model_copy(update=said), {"role": "tool", "tool_name": "lamp", "content": "done"}]
    with answering(served) as seen:
        assert "".join(each.message.content for each in served.ollama.chat("any", asked, stream=True)) == "At once."
    assert history(seen.request) == called(("lamp", {"on": True}))


def test_anthropics_thinking_and_parallel_calls_come_back_as_they_went(served):
    calls = [("lamp", {"on": True}), ("lamp", {"on": False})]
    asking = {"model": "any", "max_tokens": 99, "messages": HI, "thinking": {"type": "adaptive"}}
    with answering(served, *calls) as seen, served.anthropic.messages.stream(**asking) as stream:
        reply = stream.get_final_message()
    with answering(served, *calls):
        whole = served.anthropic.messages.create(**asking)
    assert seen.request.think and reply.content[0].signature
    for each in (reply, whole):
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "done"} for call in each.content[2:]]
        turns = [{"role": "assistant", "content": each.to_dict()["content"]}, {"role": "user", "content": results}]
        assert history(messages.translate({"messages": HI + turns})) == called(*calls)


def test_responses_keep_namespaces_and_free_text_tools(served):
    lamp = {"type": "function", "name": "lamp", "parameters": SCHEMA}
    tools = [{"type": "namespace", "name": "hall", "tools": [lamp]}, {"type": "custom", "name": "patch"}]
    calls = [("hall__lamp", {"on": True}), ("patch", {"input": "+ a"})]
    asking = {"model": "any", "input": HI, "tools": [*tools, {"type": "web_search"}], "reasoning": {"effort": "low"}}
    with answering(served, *calls) as seen, served.openai.responses.stream(**asking) as stream:
        reply = stream.get_final_response()
    assert seen.request.think and [tool.function.name for tool in seen.request.tools] == ["hall__lamp", "patch"]
    _, _, function, custom = reply.output
    assert (function.namespace, function.name, custom.input) == ("hall", "lamp", "+ a")
    results = [{"type": f"{call.type}_output", "call_id": call.call_id, "output": "done"} for call in reply.output[2:]]
    assert history(responses.translate({"input": HI + reply.to_dict()["output"] + results})) == called(*calls)


@pytest.mark.parametrize(
    ("path", "sign"),
    [("messages", '"ping"'), ("responses", '"response.in_progress"'), ("chat/completions", '{"content": ""}')],
)
def test_a_long_prefill_is_filled_with_events(served, monkeypatch, path, sign):
    monkeypatch.setattr(exchange, "KEEP_ALIVE_SECONDS", 0.01)
    heard, lines = threading.Event(), []
    body = {"stream": True, "input" if path == "responses" else "messages": HI}
    url = f"{served.openai.base_url}{path}"
    with answering(served, after=heard), urlopen(url, json.dumps(body).encode(), PATIENCE) as reply:
        for line in reply:
            lines.append(line.decode())
            if "".join(lines).count(sign) >= 3:
                heard.set()
    assert heard.is_set() and "At once." in "".join(lines)


def test_reminders_join_the_result_before_them_and_a_question_does_not():
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [IMAGE], "is_error": True}
    texts = [{"type": "text", "text": text} for text in ("<system-reminder>Hurry.</system-reminder>", "And now?")]
    *_, tool, user = messages.translate(
        {"messages": [*HI, call, {"role": "user", "content": [result, *texts]}]}
    ).messages
    assert tool.content.startswith("Error: [An image") and tool.content.endswith("Hurry.</system-reminder>")
    assert (user.role, user.content) == ("user", "And now?")


@pytest.mark.parametrize(
    ("dialect", "body", "cause"),
    [
        (messages, {"messages": [{"role": "user", "content": [IMAGE]}]}, "only text"),
        (messages, {"messages": HI, "mcp_servers": [{}]}, "mcp_servers"),
        (messages, {"messages": []}, "messages"),
        (responses, {"input": "Hi.", "previous_response_id": "resp_1"}, "whole history"),
        (responses, {"input": [{"type": "item_reference", "id": "a"}]}, "item_reference"),
        (responses, {"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "only text"),
    ],
)
def test_what_changes_the_meaning_is_refused(dialect, body, cause):
    with pytest.raises(RequestError, match=cause):
        dialect.translate(body)


def test_a_value_of_the_wrong_type_is_at_worst_refused():
    def spoilt(value):
        yield from (None, 3, "x", [], [3], {}, {"type": []})
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            for other in spoilt(value[key]):
                (copy := value.copy())[key] = other
                yield copy

    blocks = [{"type": "tool_use", "id": "a", "name": "b", "input": {}}, {"type": "tool_result", "content": [IMAGE]}]
    items = [{"type": "function_call", "name": "b", "arguments": "{}"}, {"type": "reasoning", "summary": []}, *HI]
    tools = [{"type": "namespace", "name": "a", "tools": [{"type": "custom", "name": "b", "format": {}}]}]
    common = {"tools": tools, "tool_choice": {"type": "tool", "name": "b"}}
    for dialect, body in (
        (messages, {"messages": [{"role": "user", "content": blocks}], "system": "a", "thinking": {"type": "enabled"}}),
        (responses, {"input": items, "text": {"format": {"type": "text"}}, "conversation": {"id": "a"}}),
    ):
        dialect.translate(body | common)
        for each in filter(lambda each: isinstance(each, dict), spoilt(body | common)):
            with suppress(RequestError):
                dialect.translate(each)
