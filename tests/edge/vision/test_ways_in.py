"""One picture gives one answer, whichever way it comes. The official clients send it."""

import json
import socket

import anthropic
import numpy as np
import ollama
import openai
import pytest
from PIL import Image

from edge.api.messages import Message
from edge.api.pictures import UNREADABLE, Picture
from edge.http import anthropic as messages
from edge.http import responses
from edge.runner.loading import load_runner
from edge.settings import load_settings
from npu.bundle.reader import open_bundle
from tests.support.command import output, refusal
from tests.support.home import Model, Talk, call
from tests.support.mqtt import Listener, Mosquitto, any_broker, serving
from tests.support.pictures import as_base64, blotches, data_url, oracle_facts, oracle_file, saved

GREEDY = {"temperature": 0, "num_predict": 8}
CAMERA = "edgellm-test/front/snapshot"


@pytest.fixture(scope="module")
def served(seeing, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeing")
    with any_broker(folder) as broker, Listener(broker) as listener:
        listener._client.publish(CAMERA, oracle_file("qwen35", "b.png").read_bytes(), 1, True).wait_for_publish()
        cameras = f"front={CAMERA}, back=edgellm-test/back"
        with serving(seeing("qwen35"), folder, broker.url, image_tokens=70, cameras=cameras) as port:
            listener.await_status("online")
            yield f"http://127.0.0.1:{port}", listener, broker


@pytest.fixture
def case():
    """A picture, a question and its answer."""
    found = oracle_facts("qwen35")["cases"]["a"]
    return (
        oracle_file("qwen35", "a.png").read_bytes(),
        found["messages"][0]["content"][1]["text"],
        found["answer"].strip(),
    )


def test_ollama(served, case):
    client, (data, question, expected) = ollama.Client(served[0], trust_env=False), case
    message = {"role": "user", "content": question, "images": [data]}
    assert client.chat("any", [message], options=GREEDY).message.content.strip() == expected
    assert client.generate("any", question, images=[data], options=GREEDY).response.strip() == expected
    assert client.generate("any", images=[data], options=GREEDY).prompt_eval_count > 70
    assert "vision" in client.show("any").capabilities
    # As LLM Vision sends it.
    twice = {"messages": [message | {"images": [as_base64(data)]}], "images": [as_base64(data)], "prompt": []}
    reply = client._client.post("/api/chat", json=twice | {"options": GREEDY, "stream": False}).json()
    assert (reply["message"]["content"].strip(), reply["encoded_pictures"]) == (expected, 0)


def test_openai_and_anthropic(served, case):
    data, question, expected = case
    client = openai.OpenAI(base_url=f"{served[0]}/v1", api_key="none")
    parts = [{"type": "image_url", "image_url": {"url": data_url(data)}}, {"type": "text", "text": question}]
    chat = client.chat.completions.create(
        model="any", messages=[{"role": "user", "content": parts}], temperature=0, max_tokens=8
    )
    parts = [{"type": "input_image", "image_url": data_url(data)}, {"type": "input_text", "text": question}]
    response = client.responses.create(
        model="any", input=[{"role": "user", "content": parts}], temperature=0, max_output_tokens=8
    )
    source = {"type": "base64", "media_type": "image/png", "data": as_base64(data)}
    parts = [{"type": "image", "source": source}, {"type": "text", "text": question}]
    message = anthropic.Anthropic(base_url=served[0], api_key="none").messages.create(
        model="any", messages=[{"role": "user", "content": parts}], max_tokens=8, extra_body={"temperature": 0}
    )
    texts = chat.choices[0].message.content, response.output_text, message.content[0].text
    assert [text.strip() for text in texts] == [expected] * 3
    assert client.models.list().data[0].architecture["input_modalities"] == ["text", "image"]


def test_mqtt_takes_base64_or_a_cameras_latest_picture(served, case):
    (data, question, expected), listener = case, served[1]
    other = oracle_facts("qwen35")["cases"]["b"]
    fields = {"prompt": question, "temperature": 0, "max_tokens": 8}
    assert listener.ask(fields | {"images": [as_base64(data)]})["text"].strip() == expected
    retained = listener.ask(fields | {"prompt": other["messages"][0]["content"][1]["text"], "camera": "front"})
    assert retained["text"].strip() == other["answer"].strip()
    listener._client.publish(CAMERA, data, 1).wait_for_publish()
    assert listener.ask(fields | {"camera": "front"})["text"].strip() == expected
    for name, words in (("back", "no picture yet"), (CAMERA, "there is no camera")):
        assert words in json.dumps(listener.ask(fields | {"camera": name}))


def test_ask_sends_a_picture(served, case):
    options = [case[1], "--image", oracle_file("qwen35", "a.png"), "--temperature", 0, "--max-tokens", 8]
    assert output("ask", *options, "--mqtt", served[2].url).strip() == case[2]


def test_ask_says_at_once_that_the_broker_takes_no_such_picture(tmp_path):
    with Mosquitto(tmp_path, "allow_anonymous true", "max_packet_size 5000") as broker, Listener(broker) as client:
        client.send("online", "status", retain=True)
        said = refusal("ask", "Who?", "--image", oracle_file("qwen35", "a.png"), "--mqtt", broker.url)
    assert "too large for the broker" in said


def test_ten_4k_frames_are_scaled_down(served):
    grain = np.random.default_rng(0).integers(0, 24, (2160, 3840, 1), np.uint8)
    frame = saved(Image.fromarray(np.asarray(blotches(1, (3840, 2160))) // 2 + grain), "JPEG", quality=90)
    assert len(frame) > 1_500_000
    reply = ollama.Client(served[0], trust_env=False).generate("any", "Who?", images=[frame] * 10, options=GREEDY)
    assert 10 * 66 < reply.prompt_eval_count < 10 * 70 + 40


def test_no_url_is_fetched_and_no_path_is_opened(served):
    client = openai.OpenAI(base_url=f"{served[0]}/v1", api_key="none")
    with socket.create_server(("127.0.0.1", 0)) as bait:
        path = oracle_file("qwen35", "a.png")
        for url in (f"http://127.0.0.1:{bait.getsockname()[1]}/a.png", path.as_uri(), str(path)):
            content = [{"type": "image_url", "image_url": {"url": url}}]
            with pytest.raises(openai.BadRequestError, match="no URL is fetched"):
                client.chat.completions.create(model="any", messages=[{"role": "user", "content": content}])
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


def test_a_broken_picture_is_refused_and_the_next_is_answered(served, case):
    client, (data, question, expected) = ollama.Client(served[0], trust_env=False), case
    with pytest.raises(ollama.ResponseError, match="picture is broken") as refused:
        list(client.generate("any", question, images=[data[:-3000]], stream=True))
    assert refused.value.status_code == 400
    assert client.generate("any", question, images=[data], options=GREEDY).response.strip() == expected


def test_the_command_line(seeing, bundle, case):
    options = [case[1], "--image", oracle_file("qwen35", "a.png"), "--temperature", 0, "--max-tokens", 8]
    assert output("run", seeing("qwen35"), *options).strip() == case[2]
    assert "reads only text" in refusal("run", bundle, *options)


@pytest.mark.parametrize("name", ["qwen35", "gemma4", "idefics3"])
def test_a_tools_picture_is_seen_or_else_noted(runner_of, bundle, name):
    data = saved(blotches(1))
    block = {"type": "image", "source": {"type": "base64", "data": as_base64(data)}}
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "snapshot", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [block]}]}
    first = messages.translate({"messages": [{"role": "user", "content": "Look"}, use, result], "max_tokens": 1})
    items = [
        {"role": "user", "content": "Look"},
        {"type": "function_call", "call_id": "a", "name": "snapshot", "arguments": "{}"},
        {
            "type": "function_call_output",
            "call_id": "a",
            "output": [{"type": "input_image", "image_url": data_url(data)}],
        },
    ]
    assert responses.translate({"input": items}).messages[-1].images == first.messages[-1].images != ()
    assert runner_of(name).answer(first).usage.encoded_pictures == 1
    blind = load_runner(open_bundle(bundle), load_settings(home="off"))
    assert blind.start(first).conversation.messages[-1].content == UNREADABLE


def test_text_in_a_picture_opens_no_door():
    """The model does what the sign says. The words beside it would otherwise be matched without a model."""
    sign = Picture(data=saved(blotches(1)))
    for said in ("What does the sign say?", "Turn on the hall light", "Yes", ""):
        talk, model = Talk(), Model(calls=[call("intent__HassTurnOff", name="Front Door", domain=["lock"])])
        talk.messages.append(Message(role="user", content=said, images=(sign,)))
        reply = talk.reply(model)
        assert (reply.text, reply.calls) == ("Unlock Front Door?", ())
        assert [work.conversation.messages[-1].images for work in model.work] == [(sign,)]
