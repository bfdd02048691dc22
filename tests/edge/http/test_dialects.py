"""The translations, with the test in the model's place: no tiny model reasons, or calls a tool of its own accord."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace
from urllib.request import Request, urlopen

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
from edge.text.history import results_of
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
            url=url,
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
        made = tuple(
            ToolCall(id=f"call_{at}", function={"name": name, "arguments": arguments})
            for at, (name, arguments) in enumerate(calls)
        )
        seen.calls, usage = made, replace(NEVER_STARTED.usage, weighed_tokens=7)
        said = {"text": "At once.", "reasoning": "It is dark.", "finish_reason": "tool_calls" if calls else "stop"}
        served.jobs.deliver(job, replace(NEVER_STARTED, tool_calls=made, usage=usage, **said))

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


def test_a_system_message_that_follows_a_question_goes_before_it():
    sent = [("user", "Read it."), ("system", "Skills"), ("assistant", "Done."), ("user", "Again."), ("system", "Late")]
    request = messages.translate({"messages": [{"role": role, "content": text} for role, text in sent]})
    assert [each.content for each in request.messages] == ["Skills", "Read it.", "Done.", "Late", "Again."]


def test_reminders_join_the_result_before_them_and_a_question_does_not():
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [IMAGE], "is_error": True}
    texts = [{"type": "text", "text": text} for text in ("<system-reminder>Hurry.</system-reminder>", "And now?")]
    *_, tool, user = messages.translate(
        {"messages": [*HI, call, {"role": "user", "content": [result, *texts]}]}
    ).messages
    assert tool.content.startswith("Error:\n[An image") and tool.afterword.endswith("Hurry.</system-reminder>")
    assert (user.role, user.content) == ("user", "And now?")


@pytest.mark.parametrize(
    ("dialect", "body", "cause"),
    [
        (messages, {"messages": [{"role": "user", "content": [IMAGE]}]}, "no data"),
        (messages, {"messages": HI, "mcp_servers": [{}]}, "mcp_servers"),
        (messages, {"messages": []}, "messages"),
        (messages, {"messages": HI, "thread": {"type": "continue", "previous_message_id": "a"}}, "whole history"),
        (responses, {"input": []}, "nothing to answer"),
        (responses, {"input": "Hi.", "previous_response_id": "resp_1"}, "whole history"),
        (responses, {"input": [{"type": "item_reference", "id": "a"}]}, "item_reference"),
        (responses, {"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "no data"),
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
    blocks[1]["content"] += [{"type": "tool_reference", "tool_name": "c"}]
    items.append({"type": "additional_tools", "tools": tools})
    choice = {"type": "allowed_tools", "tools": [{"name": "c"}]}
    common = {"tools": [*tools, {"name": "c", "defer_loading": True}], "tool_choice": choice}
    for dialect, body in (
        (messages, {"messages": [{"role": "user", "content": blocks}], "system": "a", "thinking": {"type": "enabled"}}),
        (responses, {"input": items, "text": {"format": {"type": "text"}}, "conversation": {"id": "a"}}),
    ):
        dialect.translate(body | common)
        for each in filter(lambda each: isinstance(each, dict), spoilt(body | common)):
            with suppress(RequestError):
                dialect.translate(each)


@pytest.mark.parametrize(("accept", "start"), [("*/*", b"Ollama is running"), ("text/html,*/*;q=0.8", b"<!doctype")])
def test_the_root_is_the_page_only_for_a_browser(served, accept, start):
    with urlopen(Request(served.url, headers={"Accept": accept}), timeout=PATIENCE) as reply:
        assert reply.read().lower().startswith(start.lower())


@pytest.mark.parametrize("path", ["api/chat", "v1/chat/completions", "v1/responses", "v1/messages"])
def test_every_route_reports_the_weighed_tokens(served, path):
    body = {"stream": False, "input" if "responses" in path else "messages": HI}
    with answering(served), urlopen(f"{served.url}/{path}", json.dumps(body).encode(), PATIENCE) as reply:
        fields = json.load(reply)
    assert fields.get("usage", fields)["weighed_tokens"] == 7


def test_anthropics_tool_runner_falls_back_to_the_whole_history(served):
    @anthropic.beta_tool
    def lamp(on: bool) -> str:
        """Switches the lamp."""
        return "done"

    runner = served.anthropic.beta.messages.tool_runner(model="any", max_tokens=99, messages=HI, tools=[lamp])
    with answering(served, ("lamp", {"on": True})):
        next(runner)
    with answering(served) as seen:
        next(runner)
    assert history(seen.request) == called(("lamp", {"on": True}))
    assert (seen.request.messages[0].content, seen.request.tools[0].function.name) == ("Hi.", "lamp")


def test_omitted_thinking_comes_back_in_its_signature(served):
    asking = {"model": "any", "max_tokens": 128_000, "messages": HI}
    thinking = {"type": "adaptive", "display": "omitted"}
    with answering(served) as seen, served.anthropic.messages.stream(**asking, thinking=thinking) as stream:
        reply = stream.get_final_message()
    assert reply.content[0].thinking == "" and seen.request.max_tokens < 128_000
    turn = {"role": "assistant", "content": reply.to_dict()["content"]}
    assert messages.translate({"messages": [*HI, turn, *HI]}).messages[1].reasoning == "It is dark."


def test_adaptive_thinking_follows_the_effort():
    def thinks(kind, effort):
        body = {"messages": HI, "thinking": {"type": kind}, "output_config": {"effort": effort}}
        return messages.translate(body).think

    assert thinks("adaptive", "high") and thinks("enabled", "low") and not thinks("adaptive", "low")


def answered(content, *texts, **more):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "search", "input": {}}]}
    result = {"type": "tool_result", "tool_use_id": "a", "content": content, **more}
    return [*HI, call, {"role": "user", "content": [result, *({"type": "text", "text": text} for text in texts)]}]


def test_a_deferred_tool_is_defined_in_the_result_that_loads_it():
    deferred = [{"name": name, "input_schema": SCHEMA, "defer_loading": True} for name in ("placeholder", "lamp")]
    turns = answered([{"type": "tool_reference", "tool_name": "lamp"}], "Tool loaded.")
    request = messages.translate({"messages": turns, "tools": [*deferred, {"name": "search"}]})
    assert [(tool.function.name, tool.is_listed) for tool in request.tools] == [("lamp", False), ("search", True)]
    last = request.messages[-1]
    assert last.role == "tool" and json.dumps(SCHEMA) in last.content and "Tool loaded." in last.afterword


def test_a_result_that_came_as_json_stays_json():
    turns = answered('{"code": 3}', "<system-reminder>Hurry.</system-reminder>", is_error=True)
    content = messages.translate({"messages": turns}).messages[-1].content
    assert json.loads(content) == {"error": True, "result": {"code": 3}}


def test_a_conversations_results_are_matched_by_their_ids(served):
    with answering(served, ("lamp", {"on": True}), ("lamp", {"on": False})) as seen:
        calls = served.openai.responses.create(model="any", input="Hi.", conversation="hall").output[2:]
    outputs = [{"type": "function_call_output", "call_id": call.call_id, "output": "ok"} for call in calls[::-1]]
    request = responses.translate({"input": outputs, "conversation": "hall"})
    assert results_of(seen.calls, request.messages, 0) == {0: 1, 1: 0}


def test_codexs_tools_may_come_as_an_item(served):
    tools = [{"type": "custom", "name": "patch"}, {"type": "function", "name": "lamp", "parameters": SCHEMA}]
    spaces = [{"type": "namespace", "name": "hall", "tools": tools}]
    items = [{"type": "additional_tools", "role": "developer", "tools": spaces}, *HI]
    choice = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "custom", "name": "patch"}]}
    with answering(served, ("hall__patch", {"input": "+ a"})) as seen:
        call = served.openai.responses.create(model="any", input=items, tool_choice=choice).output[-1]
    assert [tool.function.name for tool in seen.request.tools] == ["hall__patch"] and seen.request.forces_call
    assert (call.type, call.namespace, call.name) == ("custom_tool_call", "hall", "patch")
