"""A reply's trace says who decided and why, and holds none of the words said."""

import json
import string
from dataclasses import asdict

import pytest

from edge.api.trace import REASONS, UNKNOWN_TOOL, TracedCall, trace_of
from edge.home.language import FILES, load_language
from edge.home.tracing import REASON_OF_PHRASE, reason_of
from tests.support.home import Model, Talk, call
from tests.support.house import TOOLS, system_text, tool

ON, OFF, SET = "intent__HassTurnOn", "intent__HassTurnOff", "light__HassLightSet"
SECRET = "zanzibar"


@pytest.mark.parametrize(
    ("said", "model", "decided_by", "reason", "calls", "held"),
    [
        ("Turn on the hall light", None, "matcher", "matched", [f"{ON} turn on 'Hall Light'"], []),
        ("Set the hall light to 30%", None, "matcher", "matched", [f"{SET} set 'Hall Light' brightness=30"], []),
        ("Get the kettle going", "Kettle: turn on", "model", "interpreted", [f"{ON} turn on 'Kettle'"], []),
        ("Let me in at the front door", "Front Door: unlock", "guard", "way_in", [], [f"{OFF} unlock 'Front Door'"]),
        (
            "Kettle, maybe",
            {"Kettle: turn off": 0.5, "Kettle: turn on": 0.45},
            "model",
            "unsure",
            [],
            ["turn off 'Kettle'"],
        ),
        ("Tell me a joke", "chat", "model", "talk", [], []),
        ("Turn on the sauna", {}, "model", "not_found", [], []),
        (
            "Turn the heating up by 2 degrees",
            "Heating: increase by 2 degrees",
            "model",
            "reads_first",
            ["homeassistant__GetLiveContext 'Heating'"],
            [],
        ),
    ],
)
def test_it_says_who_decided_and_why(said, model, decided_by, reason, calls, held):
    trace = Talk().ask(said, Model(model) if model is not None else None).trace
    assert (trace.decided_by, trace.reason) == (decided_by, reason) and reason in REASONS
    assert ([*map(str, trace.calls)], [*map(str, trace.held)]) == (calls, held)


def test_a_question_and_its_answer_are_traced():
    for answer, reason, calls in ("Yes", "confirmed", 1), ("No", "refused", 0):
        talk = Talk(home_confirm="always")
        assert talk.ask("Unlock the shed door lock").trace.reason == "always_confirms"
        trace = talk.ask(answer).trace
        assert (trace.decided_by, trace.reason, len(trace.calls)) == ("matcher", reason, calls)


def test_a_failed_call_shows_the_kind_of_its_error():
    talk = Talk()
    talk.ask("Turn on the hall light")
    text = f"<MatchFailedError no_match_reason=<MatchFailedReason.NAME: 1>, name='{SECRET}'>"
    talk.result({"error": "MatchFailedError", "error_text": text}, error=True)
    trace = talk.reply(Model("Hall Light: turn on")).trace
    assert trace.results == (TracedCall(ON, "turn on", ("Hall Light",), error="MatchFailedError (NAME)"),)
    assert (trace.decided_by, trace.reason) == (None, "reported")


@pytest.mark.parametrize(
    "written",
    [
        call("todo__HassListAddItem", name="Chores", item=SECRET),
        call("assist_satellite__broadcast", message=SECRET, area=SECRET),
        call("intent__schedule_command", command=f"tell {SECRET}", minutes=5),
        call("intent__schedule_command", command=f"add {SECRET} to the chores list", minutes=5),
        call("intent__HassStartTimer", name=SECRET, minutes=5),
        call("media_player__search_media", search_query=SECRET),
        call("script__wake_me", at=SECRET),
        call("script__wake_me", at=4711),
        call("homeassistant__GetLiveContext", name=SECRET),
        call(SET, name="Hall Light", color=SECRET, brightness=SECRET),
        call(OFF, name=SECRET, floor=SECRET, domain=[SECRET]),
        call(OFF, name="Front Door", **{SECRET: True}),
        call(SECRET),
    ],
)
def test_no_argument_carries_the_words(written):
    talk = Talk(home_examples="off")
    traces = [talk.ask(f"Something about {SECRET}", Model(calls=[written])).trace, trace_of([written], TOOLS)]
    if talk.messages[-1].tool_calls:
        talk.result({"error": SECRET, "error_text": SECRET}, error=True)
        traces.append(talk.reply(Model()).trace)
    for trace in traces:
        assert trace.calls or trace.held or trace.results
        assert not any(secret in f"{trace} {json.dumps(asdict(trace))}" for secret in (SECRET, "4711"))


def test_another_tool_shows_only_what_its_schema_lists():
    fan = tool("fan", {"speed": {"enum": ["low", "high"]}, "is_on": {}, "pin": {"type": "integer"}})
    trace = trace_of([call("fan", speed="low", is_on=True, pin=1234), call("other")], [fan])
    assert str(trace) == f'decided by the model; calls fan speed="low" is_on=true pin=… + {UNKNOWN_TOOL}'


def test_many_targets_are_counted():
    talk = Talk(system_text([f"Lamp {number} | light | Hall" for number in range(50)]))
    (traced,) = talk.ask("Turn off the lights in the hall").trace.calls
    assert (len(traced.targets), traced.more_targets) == (8, 42)


def test_each_phrase_has_its_reason_in_every_language():
    for file in FILES.iterdir():
        phrases = load_language(file.name.removesuffix(".toml")).phrases
        for name, reason in REASON_OF_PHRASE.items():
            template = getattr(phrases, name)
            text = template.format(**{key: "Lamp" for _, key, _, _ in string.Formatter().parse(template) if key})
            assert reason_of(text, phrases) == reason and reason in REASONS, (file.name, name)
