"""What the guard takes a single call to open, and how it would name it. test_guard.py has whole dialogues."""

import pytest

from edge.api.conversation import Conversation
from edge.api.errors import RequestError
from edge.api.messages import Message
from edge.api.request import Request
from edge.api.work import Reply
from edge.home.guard.guard import guard
from edge.home.guard.openings import described, openings
from edge.home.guard.ways_in import WaysIn
from edge.home.house import Entity
from edge.home.language import Language, load_language
from edge.home.situation import Household, Situation
from edge.home.steps import RUN, Step
from tests.support.home import call
from tests.support.house import TOOLS, system_text

ON, OFF, POSITION, STOP = (f"intent__Hass{name}" for name in ("TurnOn", "TurnOff", "SetPosition", "StopMoving"))
SCHEDULE, NO_LIST = "intent__schedule_command", "Be brief."


def situation(system=None, said="Do the usual", guarded=(), **fields):
    messages = [Message(role="system", content=system or system_text()), Message(role="user", content=said)]
    request = Request(messages=messages, tools=TOOLS, **fields)
    return Situation(request, Conversation().continued(request), Household((load_language("en"),), guarded))


@pytest.mark.parametrize("domain", ["lock", "cover", "valve", "light"])
@pytest.mark.parametrize(
    ("tool", "opened"), [(ON, "cover valve"), (OFF, "lock"), (STOP, ""), ("HassToggle", "lock cover valve")]
)
def test_a_call_for_an_unlisted_entity_may_open_what_its_intent_opens_in_that_domain(tool, opened, domain):
    proposed = call(tool, name="Thing", domain=[domain])
    assert openings(proposed, situation(NO_LIST)) == [Step.as_written(proposed)] * (domain in opened.split())


def test_an_unlisted_entity_may_be_one_that_the_owner_guards():
    proposed = call(ON, name="Thing", domain=["switch"])
    assert openings(proposed, situation(guarded=["Relay"])) == [Step.as_written(proposed)]
    assert openings(proposed, situation()) == []


def test_a_timer_is_no_entity_whatever_its_name():
    timer, house = call("intent__HassStartTimer", name="Thing", minutes=5), situation(guarded=["Relay"])
    assert openings(timer, house) == [] and [step.value for step in described(timer, house)] == [300]


def test_an_argument_that_we_do_not_know_is_asked_about_as_written():
    door, lamp = call(OFF, name="Front Door", code="1234"), call(OFF, name="Hall Light", transition=5)
    assert openings(door, situation()) == described(door, situation()) == [Step.as_written(door)]
    assert (openings(lamp, situation()), described(lamp, situation())) == ([], [Step.as_written(lamp)])


def test_a_call_that_no_verb_describes_is_named_as_written():
    proposed = call(POSITION, name="Left Blind")
    assert described(proposed, situation()) == [Step.as_written(proposed)]


def test_a_script_is_named_as_one_whatever_its_arguments():
    assert [step.verb for step in described(call("script__wake_me", at="7"), situation())] == [RUN]


@pytest.mark.parametrize("duration", [{}, {"minutes": 0}, {"minutes": -5}, {"minutes": "soon"}])
def test_a_command_for_later_that_has_no_delay_is_asked_about_as_written(duration):
    proposed = call(SCHEDULE, command="Turn off the kettle", **duration)
    assert openings(proposed, situation()) == [Step.as_written(proposed)]


def test_a_delay_inside_a_command_for_later_adds_to_its_own():
    (step,) = openings(call(SCHEDULE, command="Unlock the front door in 5 minutes", minutes=10), situation())
    assert (step.verb, step.delay) == ("unlock", 900)


@pytest.mark.parametrize("action", ["light.turn_on.x", "lock.light.open", "light.", "light"])
def test_only_a_plain_action_of_a_harmless_domain_passes(action):
    proposed = call("homeassistant__call_action", action=action)
    assert openings(proposed, situation()) == [Step.as_written(proposed)]


def test_the_refusal_under_a_schema_has_its_code_and_logs_no_name():
    with pytest.raises(RequestError, match="Unlock Front Door") as raised:
        guard(Reply("", (call(OFF, name="Front Door"),)), situation(schema={"type": "string"}))
    assert raised.value.code == "tool_call" and "Front Door" not in raised.value.without_words


def is_way_in(code, *names, areas=()):
    return WaysIn((load_language(code),), {}).includes(Entity(names, "cover", areas))


@pytest.mark.parametrize("code", ["en", "de", "fr", "nl", "it", "sv"])
def test_home_assistants_own_words_for_covers_count(code):
    classes = load_language(code).listed("cover_classes")
    assert any(kind in ("blind", "garage") for kind in classes.values())
    for word, kind in classes.items():
        if kind in ("door", "garage", "gate"):
            assert is_way_in(code, f"Shutter {word}"), word
        elif kind in ("awning", "blind", "curtain", "shade", "shutter"):
            assert not is_way_in(code, word), word


def test_the_longest_word_for_a_blind_counts_though_it_holds_one_for_a_gate():
    language = Language("en")
    names = language.words.names | {"blinds": ["screen", "door screen"]}
    language.words = language.words.model_copy(update={"names": names})
    ways_in = WaysIn((language,), {})
    assert not ways_in.includes(Entity(("Door Screen",), "cover"))
    assert ways_in.includes(Entity(("Screen Door",), "cover"))


def test_a_gate_word_counts_in_any_alias_and_any_area():
    assert not is_way_in("en", "Left", "Blind", areas=("Lounge", "Den"))
    assert is_way_in("en", "Blind", "Gate") and is_way_in("en", "Blind", areas=("Den", "Garage"))
