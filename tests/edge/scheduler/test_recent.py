"""What is kept of the last requests, and what of it may leave the daemon."""

import math

import pytest

from edge.api.answer import Answer, Timing, Usage
from edge.api.errors import RequestError
from edge.api.parsing import decode_payload, parse_request
from edge.api.request import Request
from edge.scheduler.job import Job
from edge.scheduler.recent import RECENT_REQUESTS, RecentRequests
from edge.text.calls.toolbox import Toolbox
from edge.text.schemas.limits import Deadline
from tests.support.home import call
from tests.support.house import tool

ANSWER = Answer("Noted.", "", (), "stop", False, Usage(3, 0, 1), Timing(0, 0, None, None))


def note(recent, **fields):
    recent.note(Job("a", Request(prompt="zanzibar", **fields), None, math.inf), ANSWER)


def test_words_are_kept_only_on_request_and_end_with_their_conversation():
    recent = RecentRequests()
    note(recent)
    recent.keep_words(True)
    note(recent, conversation="hall")
    note(recent, conversation="loft")
    recent.forget_words("hall")
    assert [words and (words.said, words.answer) for _, words in recent.with_words()] == [
        None,
        None,
        ("zanzibar", "Noted."),
    ]
    assert "zanzibar" not in repr(recent.take_unreported())


def test_each_result_is_reported_once_and_equal_refusals_share_a_row():
    recent = RecentRequests()
    for _ in range(3):
        recent.note_refusal(RequestError("busy", "full"))
        note(recent)
    assert [(each.outcome, each.count) for each in recent.take_unreported()][-2:] == [("busy", 3), ("stop", 1)]
    assert len(recent.with_words()) == 4 and not recent.take_unreported()
    for _ in range(50):
        note(recent)
    assert len(recent.take_unreported()) == RECENT_REQUESTS


@pytest.mark.parametrize(
    "payload",
    [
        '{"zanzibar": 1, "prompt": "a"}',
        """{"it's %s": 1, "prompt": "a"}""" % ("zanzibar; " * 20),
        '{"messages": [{"role": "zanzibar"}]}',
        '{"messages": [{"role": "user", "zanzibar": 1}]}',
        '{"prompt": "zanzibar',
    ],
)
def test_a_refusal_is_logged_without_the_words(payload):
    with pytest.raises(RequestError) as refusal:
        parse_request(decode_payload(payload.encode()))
    assert refusal.value.without_words and "zanzibar" not in refusal.value.without_words


@pytest.mark.parametrize("written", [call("open", pin="zanzibar"), call("open", pin=4711), call("zanzibar")])
def test_a_bad_call_is_logged_without_the_words(written):
    toolbox = Toolbox([tool("open", {"pin": {"type": "integer", "maximum": 10}}, "pin").function], Deadline())
    with pytest.raises(RequestError) as failure:
        toolbox.checked(written)
    assert all(secret not in failure.value.without_words for secret in ("zanzibar", "4711"))
