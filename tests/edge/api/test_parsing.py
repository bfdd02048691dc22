import json

import pytest

from edge.api.errors import RequestError
from edge.api.parsing import decode_payload, parse_request
from edge.mqtt.duplicates import REMEMBERED_SECONDS, SeenRequests
from edge.mqtt.topics import check_reply_topic


def parse(payload):
    return parse_request(decode_payload(payload))


@pytest.mark.parametrize(
    ("payload", "prompt"),
    [
        (b"hello\r\n", "hello"),
        (b"42", "42"),
        (b"[urgent] lights", "[urgent] lights"),
        (b'\xef\xbb\xbf {"prompt": 42, "system": null}\n', "42"),
        (b'{"prompt": "two\nlines \\ud83d\\udca1"}', "two\nlines 💡"),
        ('{"prompt": "Küche"}'.encode("utf-16"), "Küche"),
        (b"""'{"prompt": "it\'s on"}' """, "it's on"),
        (json.dumps(json.dumps({"prompt": 'say "é"'})).encode(), 'say "é"'),
        (json.dumps(json.dumps(json.dumps({"prompt": "thrice"}))).encode(), "thrice"),
        (b'"{"prompt": "unescaped"}"', "unescaped"),
        ('\u200b \u200e{"prompt": "pasted"}\u200b'.encode(), "pasted"),
        (b'"Hello", she said', '"Hello", she said'),
        (b'"{x}" means what?', '"{x}" means what?'),
        (b"'quoted'", "'quoted'"),
        (b'# Explain\n{"lux": 3}', '# Explain\n{"lux": 3}'),
    ],
)
def test_payloads_as_automations_send_them(payload, prompt):
    assert parse(payload).prompt == prompt


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"'{prompt:hi}'", "not valid JSON"),  # cmd.exe has eaten the double quotes
        (b"'{prompt:", "inside quotes"),
        (b"""b'{"prompt": "hi"}'""", "inside quotes"),
        (b'```json\n{"prompt": "hi"}\n```', "inside quotes"),
        (b'// from the hall\n# twice\n{"id": 1, "prompt": "hi"}', "after a comment"),
        (b'/* a\nb */ {"conversation": "hall"}', "after a comment"),
        (b'[{"role": "user", "content": "hi"}]', "JSON list"),
        (b'{"prompt": "hi", "tool_choice": {"type": "allowed_tools"}}', "tool_choice.*send only those"),
    ],
)
def test_mangled_json_is_never_run_as_text(payload, cause):
    with pytest.raises(RequestError, match=cause):
        parse(payload)


def test_numbers_and_flags_as_strings():
    request = parse(
        b'{"prompt": "x", "id": 7, "max_tokens": "12", "temperature": "0.5", "stream": "True", "stop": "."}'
    )
    assert (request.id, request.max_tokens, request.temperature, request.stream, request.stop) == (
        7,
        12,
        0.5,
        True,
        (".",),
    )


def test_the_library_api_refuses_half_characters_too():
    with pytest.raises(RequestError, match="whole characters"):
        parse_request({"prompt": "caf\udce9"})  # what Python makes of a Latin-1 argument


@pytest.mark.parametrize("topic", ["edgellm/box/reply", "edgellm/phone/answers", "home/llm/küche 1"])
def test_allowed_reply_topics(topic):
    assert check_reply_topic(topic, ["edgellm/", "home/llm/"]) is None


@pytest.mark.parametrize(
    "topic",
    [
        *("", "home/lock/set", "edgellm/#", "edgellm/+/x", "edgellm/\0", "edgellm/\uffff", "edgellm" + "/x" * 300),
        *(
            "edgellm/box/prompt",
            "edgellm/other/cancel",
            "edgellm/group/g/prompt",
            "edgellm/b/mode/set",
            "edgellm/b/status",
        ),
    ],
)
def test_refused_reply_topics(topic):
    with pytest.raises(RequestError, match="reply topic"):
        check_reply_topic(topic, ["edgellm/"])


def test_a_request_may_be_repeated_later():
    now = [0.0]
    seen = SeenRequests(lambda: now[0])
    seen.accepted(b"a")
    now[0] += 10 * REMEMBERED_SECONDS
    assert b"a" in seen
    seen.answered(b"a")
    assert b"a" in seen
    now[0] += REMEMBERED_SECONDS
    assert b"a" not in seen
