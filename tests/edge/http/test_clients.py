"""The official clients, and what coding agents send through them, against one daemon."""

import http.client
import json
import re
from types import SimpleNamespace

import anthropic
import ollama
import openai
import pytest

from tests.edge.http.test_http import HELLO, send
from tests.support.engine import words
from tests.support.lamp import SCHEMA, TOOLS
from tests.support.mqtt import DaemonProcess, free_port

CONTEXT = 2048
SYSTEM = "keep the house"
PAGE = "http://page.example:3000"
LAMP = {"name": "lamp", "input_schema": SCHEMA}


@pytest.fixture(scope="module")
def served(bundle, tmp_path_factory):
    port = free_port()
    settings = {"context": CONTEXT, "max_tokens": 80, "temperature": 0, "system": SYSTEM, "http_origins": PAGE + "/"}
    daemon = DaemonProcess(bundle, "off", tmp_path_factory.mktemp("clients"), http=port, http_token="k", **settings)
    url = f"http://127.0.0.1:{port}"
    try:
        daemon.await_log("serving HTTP")
        yield SimpleNamespace(
            port=port,
            daemon=daemon,
            anthropic=anthropic.Anthropic(base_url=url, api_key="k", max_retries=0),
            openai=openai.OpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0),
            ollama=ollama.Client(url, trust_env=False, headers={"Authorization": "Bearer k"}),
        )
    finally:
        assert daemon.stop() == 0 and "Traceback" not in daemon.log


def streamed(served, **fields):
    with served.anthropic.messages.stream(**{"model": "any", "max_tokens": 80} | fields) as stream:
        return stream.get_final_message()


def test_anthropics_round_trip_with_a_tool(served):
    first = streamed(
        served, messages=HELLO, tools=[LAMP], tool_choice={"type": "any", "disable_parallel_tool_use": True}
    )
    (call,) = first.content
    assert (first.stop_reason, call.name, list(call.input)) == ("tool_use", "lamp", ["on"])
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "done"}]}
    asking = {"model": "any", "messages": [*HELLO, first.to_param(), result], "tools": [LAMP]}
    second, whole = streamed(served, **asking, max_tokens=5), served.anthropic.messages.create(**asking, max_tokens=5)
    assert second.content[0].text == whole.content[0].text != "" and second.stop_reason == "max_tokens"
    count = served.anthropic.messages.count_tokens(**asking).input_tokens
    assert count == second.usage.input_tokens + second.usage.cache_read_input_tokens


def test_anthropics_stop_sequences_schemas_and_errors(served):
    stop = streamed(served, messages=HELLO, max_tokens=9).content[0].text.strip()[-1]
    stopped = streamed(served, messages=HELLO, stop_sequences=[stop])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", stop)
    shaped = streamed(served, messages=HELLO, output_config={"format": {"type": "json_schema", "schema": SCHEMA}})
    assert list(json.loads(shaped.content[0].text)) == ["on"]
    assert served.anthropic.models.list().data[0].max_input_tokens == CONTEXT
    with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
        served.anthropic.with_options(api_key="wrong").models.list()


def test_responses_round_trip_with_a_tool(served):
    asking = {"model": "any", "tools": [{"type": "function", "name": "lamp", "parameters": SCHEMA}]}
    with served.openai.responses.stream(**asking, input="hello", tool_choice="required") as stream:
        first = stream.get_final_response()
    (call,) = first.output
    assert (first.status, call.name, list(json.loads(call.arguments))) == ("completed", "lamp", ["on"])
    asking["input"] = [*HELLO, call, {"type": "function_call_output", "call_id": call.call_id, "output": "done"}]
    with served.openai.responses.stream(**asking, max_output_tokens=5) as stream:
        events = list(stream)
    whole = served.openai.responses.create(**asking, max_output_tokens=5)
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert text == events[-1].response.output_text == whole.output_text != ""
    assert whole.incomplete_details.reason == "max_output_tokens"
    assert served.openai.responses.input_tokens.count(**asking).input_tokens == whole.usage.input_tokens


def test_chat_completions_round_trip_with_a_tool(served):
    asking = {"model": "any", "tools": TOOLS}
    with served.openai.chat.completions.stream(**asking, messages=HELLO, tool_choice="required") as stream:
        message = stream.get_final_completion().choices[0].message
    history = [*HELLO, message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "done"}]
    chunks = served.openai.chat.completions.create(**asking, messages=history, max_tokens=5, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_raw_prompts_have_no_template(served):
    chat = served.ollama.generate("any", "hello", options={"num_predict": 6})
    text = f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n"
    raw = served.ollama.generate("any", text, raw=True, options={"num_predict": 6})
    assert (raw.prompt_eval_count, raw.response.lstrip()) == (chat.prompt_eval_count, chat.response)
    whole = served.openai.completions.create(model="any", prompt=[text], max_tokens=6)
    chunks = served.openai.completions.create(model="any", prompt=text, max_tokens=6, stream=True)
    assert whole.choices[0].text == "".join(chunk.choices[0].text for chunk in chunks) == raw.response
    with pytest.raises(ollama.ResponseError, match="takes only a `prompt`"):
        served.ollama.generate("any", text, raw=True, system="ignored?")


def test_the_model_is_listed_and_never_downloaded(served):
    (running,) = served.ollama.ps().models
    assert running.context_length == CONTEXT and served.openai.models.retrieve("a/b").id == running.model
    assert served.ollama.pull(running.model).status == "success"
    assert [each.status for each in served.ollama.pull(running.model.removesuffix(":latest"), stream=True)] == [
        "success"
    ]
    with pytest.raises(ollama.ResponseError, match="nothing is downloaded"):
        served.ollama.pull("other")
    with pytest.raises(ollama.ResponseError, match="embeddings are not supported"):
        served.ollama.embed("any", "text")
    with pytest.raises(openai.BadRequestError, match="embeddings are not supported"):
        served.openai.embeddings.create(model="any", input="text")
    with pytest.raises(openai.BadRequestError, match="images are not supported"):
        served.openai.images.generate(model="any", prompt="a lamp")


def test_an_agents_next_turn_reuses_all_of_the_last(served):
    history, held = [{"role": "user", "content": [{"type": "text", "text": "mend it"}]}], 0
    for turn in range(3):
        header = f"x-anthropic-billing-header: cc_version=2.1; cch={turn}a{turn};"
        system = [{"type": "text", "text": text} for text in (header, words(200))]
        last = history[-1] | {"content": [history[-1]["content"][0] | {"cache_control": {"type": "ephemeral"}}]}
        reply = streamed(
            served,
            system=system,
            messages=[*history[:-1], last],
            tools=[LAMP],
            tool_choice={"type": "tool", "name": "lamp"},
            metadata={"user_id": str(turn)},
            max_tokens=32_000,
        )
        assert reply.usage.cache_read_input_tokens >= held
        held = reply.usage.cache_read_input_tokens + reply.usage.input_tokens
        result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": words(5, turn)}
        reminder = {"role": "system", "content": [{"type": "text", "text": f"{turn} tasks are open"}]}
        history += [reply.to_param(), {"role": "user", "content": [result]}, reminder]
    assert held > 1000


def test_a_history_that_is_too_long_is_refused_in_the_words_that_agents_know(served):
    long = [{"role": role, "content": words(1000)} for role in ("user", "assistant") * 4] + HELLO
    count = served.anthropic.messages.count_tokens(model="any", messages=long).input_tokens
    assert count > 35_000
    with pytest.raises(anthropic.BadRequestError, match=f"prompt is too long: {count} tokens > {CONTEXT - 1} maximum"):
        streamed(served, messages=long)
    *_, failed = served.openai.responses.create(model="any", input=long, stream=True)
    assert (failed.type, failed.response.error.code) == ("response.failed", "context_length_exceeded")
    assert served.openai.responses.create(model="any", input=long, truncation="auto", max_output_tokens=1).usage
    with pytest.raises(openai.BadRequestError, match="maximum context length is 2048") as refusal:
        served.openai.chat.completions.create(model="any", messages=long[:1])
    assert (refusal.value.code, refusal.value.type) == ("context_exceeded", "context_exceeded")


def test_the_settings_give_way_to_the_request(served):
    def ask(**fields):
        return served.openai.chat.completions.create(**{"model": "any", "messages": HELLO, "max_tokens": 9} | fields)

    def with_system(text):
        return ask(messages=[{"role": "system", "content": text}, *HELLO]).usage.prompt_tokens

    assert ask(seed=1).choices == ask(seed=2).choices != ask(seed=1, temperature=50).choices
    assert with_system("") < with_system("be") < with_system(SYSTEM) == ask().usage.prompt_tokens


def test_a_conversation_ends(served):
    name = served.openai.conversations.create().id

    def ask():
        return served.openai.responses.create(
            model="any", input=words(20), conversation=name, max_output_tokens=3
        ).usage

    first, second = ask(), ask()
    assert second.input_tokens > 1.5 * first.input_tokens
    assert [served.openai.conversations.delete(name).deleted for _ in range(2)] == [True, False]
    again = ask()
    assert again.input_tokens == first.input_tokens > again.input_tokens_details.cached_tokens + 90


def test_only_listed_pages_may_ask(served):
    def reply(method, origin, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", served.port)
        body = json.dumps({"messages": HELLO, "max_tokens": 1}) if method == "POST" else None
        connection.request(method, "/api/chat", body, {"Origin": origin} | headers)
        response = connection.getresponse()
        connection.close()
        return response.status, *(response.headers[f"Access-Control-Allow-{name}"] for name in ("Origin", "Headers"))

    assert reply("OPTIONS", PAGE, **{"Access-Control-Request-Headers": "x-api-key"}) == (204, PAGE, "x-api-key")
    assert reply("POST", PAGE, Authorization="Bearer k") == (200, PAGE, None)
    assert reply("POST", PAGE) == (401, PAGE, None)
    assert reply("OPTIONS", PAGE + "0") == reply("POST", "null", Authorization="Bearer k") == (403, None, None)


def test_each_request_has_one_line_without_its_text(served):
    before = served.daemon.log.count("request 'http-")
    body = {"prompt": "swordfish", "options": {"num_predict": 7}}
    assert send(served.port, "/api/generate", body, Authorization="Bearer k")[0] == 200
    served.daemon.await_log("answer 7 tokens")
    line = r"request 'http-\w+': length; prompt \d+ tokens \(\d+ cached\) in [\d.]+ s; answer 7 tokens in"
    log = served.daemon.log
    assert re.search(line, log) and log.count("request 'http-") == before + 1 and "swordfish" not in log


def test_the_assistants_last_message_is_continued(served):
    text = f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\nit is ("
    raw = served.ollama.generate("any", text, raw=True, options={"num_predict": 6})
    begun = [*HELLO, {"role": "assistant", "content": "it is ("}]
    chat = served.ollama.chat("any", begun, options={"num_predict": 6})
    assert (chat.prompt_eval_count, chat.message.content) == (raw.prompt_eval_count, raw.response)
    assert streamed(served, messages=begun, max_tokens=6).content[0].text == raw.response
    cut = served.ollama.chat(
        "any", [*HELLO, {"role": "assistant", "content": "it is cab"}], options={"num_predict": 16}
    )
    assert cut.prompt_eval_count < raw.prompt_eval_count and "cab" not in cut.message.content


def test_a_schemas_descriptions_join_the_prompt(served):
    def count(**more):
        form = {"type": "json_schema", "name": "a", "schema": {"properties": {"on": {"type": "boolean", **more}}}}
        return served.openai.responses.input_tokens.count(
            model="any", input="hello", text={"format": form}
        ).input_tokens

    assert count(description=words(20)) - count(description="a") > 50 and count(description="a") > count()


def test_instructions_alone_are_answered(served):
    assert served.openai.responses.create(model="any", instructions="greet", input=[], max_output_tokens=3).output_text
