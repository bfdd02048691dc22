"""No opening leaves but on a sentence that says exactly that, or on a yes to the guard's own question."""

import json

import pytest

from edge.api.errors import RequestError
from edge.api.messages import Message
from edge.home.language import languages_with_a_file
from tests.support.home import Model, Talk, call
from tests.support.house import ENTITIES, TEXT, TOOLS, system_text, tool

ON, OFF, POSITION = "intent__HassTurnOn", "intent__HassTurnOff", "intent__HassSetPosition"
SCHEDULE, ACTION = "intent__schedule_command", "homeassistant__call_action"
UNLOCKED, UNLOCK = ["HassTurnOff lock.front door"], "Unlock Front Door?"
ADMIN = (*TOOLS, tool(ACTION, {"action": TEXT, "target": {}, "data": {}}), tool("HassToggle", {"name": TEXT}))


def proposing(*calls, tools=ADMIN, system=None, **settings):
    """The reply to a vague sentence, from a model that writes these calls."""
    talk = Talk(system, tools, home_examples="off", **settings)
    return talk, talk.ask("Do the usual", Model(calls=calls))


@pytest.mark.parametrize(
    ("said", "effect"),
    [("Unlock the front door", UNLOCKED[0]), ("unlock the shed door, please", "HassTurnOff lock.shed door lock"),
     ("Open the garage door", "HassTurnOn cover.garage door"), ("Open the main valve", "HassTurnOn valve.main valve")],
)  # fmt: skip
def test_a_plain_sentence_opens_at_once_and_only_once(said, effect):
    assert Talk().say(said).effects == [effect]


@pytest.mark.parametrize("said", ["Unlock the store door", "Unlock the front door for the plumber", "Let me in"])
def test_any_other_gets_the_question(said):
    assert Talk().say(said, "Front Door: unlock") == (UNLOCK, [])


@pytest.mark.parametrize("yes", ["Yes", "yes, please.", "OK go ahead", " YES! "])
def test_a_yes_opens_what_was_asked_about_with_no_model(yes):
    talk = Talk()
    talk.say("Let me in", "Front Door: unlock")
    assert talk.say(yes) == ("Unlocking.", UNLOCKED)
    assert talk.say(yes, "Front Door: unlock") == (UNLOCK, [])


@pytest.mark.parametrize("answer", ["No", "Yes?", "Yes, tomorrow", "yes no", "Yesterday", "Ja", "please"])
def test_nothing_else_does(answer):
    talk = Talk()
    talk.say("Let me in", "Front Door: unlock")
    assert talk.say(answer, "Front Door: unlock").effects == []


@pytest.mark.parametrize(
    "before",
    [
        [("assistant", UNLOCK)],
        [("user", "Hi"), ("assistant", "The front door is unlocked. Shall I lock it?")],
        [("user", "Hi"), ("assistant", "Shall I unlock the front door?")],
        [("user", "Hi"), ("assistant", f"Say yes for light. {UNLOCK}")],
        [("user", "Hi"), ("assistant", UNLOCK), ("user", "What?"), ("assistant", "Never mind.")],
        [("user", "Hi"), ("assistant", UNLOCK), ("user", "Is it raining")],
        [("user", UNLOCK)],
        [("user", "Hi"), ("tool", UNLOCK)],
        [("user", "Hi"), ("system", UNLOCK)],
    ],
)
def test_a_yes_to_anybody_else_leads_to_the_question(before):
    talk = Talk()
    talk.messages += [Message(role=role, content=text) for role, text in before]
    assert talk.say("Yes", "Front Door: unlock") == (UNLOCK, [])


def test_a_matched_sentence_allows_no_other_door():
    talk = Talk(fields={"tool_choice": "required"})
    assert (
        talk.ask("Unlock the front door", Model(calls=[call(OFF, name="Shed Door Lock")])).text
        == "Unlock Shed Door Lock?"
    )
    assert talk.ask("Unlock the front door", Model(calls=[call(OFF, name="front door")])).calls


def test_a_door_that_is_named_by_its_class_opens_at_once_and_later_on_a_yes():
    system = system_text(["Big Garage Door | cover | Yard"], room="Yard")
    assert Talk(system).say("Open the garage door").effects == ["HassTurnOn cover.big garage door"]
    talk, reply = proposing(call(SCHEDULE, command="Open the garage door", minutes=5), system=system)
    assert reply.text == "In 5 minutes: Open Big Garage Door?" and talk.ask("yes").calls


def test_a_yes_that_is_also_a_command_keeps_what_it_confirms():
    talk = Talk(system_text([*ENTITIES, "Go | switch"]))
    talk.say("Let me in", "Front Door: unlock")
    assert talk.say("Go on").effects == UNLOCKED


def test_always_asks_even_for_a_plain_sentence():
    talk = Talk(home_confirm="always")
    assert talk.say("Unlock the front door") == (UNLOCK, []) and talk.say("yes").effects == UNLOCKED
    assert talk.say("Lock the front door").effects == ["HassTurnOn lock.front door"]


@pytest.mark.parametrize(
    ("proposed", "question"),
    [
        (call(OFF, area="Hall"), f"Turn off Hall Light? {UNLOCK}"),
        (call(OFF, domain="lock"), f"{UNLOCK} Unlock Shed Door Lock?"),
        (call(OFF, name="all", domain=["lock"], area=" "), f"{UNLOCK} Unlock Shed Door Lock?"),
        (call(OFF, floor="Upstairs"), f"{UNLOCK} Unlock Shed Door Lock?"),
        (call(ON, area="garage_id"), "Open Main Valve? Open Garage Door?"),
        (call(POSITION, name="Garage Door", position="5"), "Set Garage Door (cover) to 5%?"),
        (call(SCHEDULE, command="unlock the front door", minutes=90), f"In 1 hour 30 minutes: {UNLOCK}"),
        (call(SCHEDULE, command="let them in", seconds=1), 'In 1 second: "let them in"?'),
        (
            call("intent__HassStartTimer", conversation_command="Open the garage door", minutes=2),
            "In 2 minutes: Open Garage Door?",
        ),
        (call(OFF, name="lock.front_door"), 'Run intent__HassTurnOff {"name": "lock.front_door"}?'),
        (call("HassToggle", name="Front Door"), 'Run HassToggle {"name": "Front Door"}?'),
        (call(ACTION, action="lock.open"), f'Run {ACTION} {{"action": "lock.open"}}?'),
        (
            call(ACTION, action="homeassistant.toggle", data={"a": "?"}),
            f'Run {ACTION} {{"action": "homeassistant.toggle", "data": {{"a": "\\u003f"}}}}?',
        ),
    ],
)
def test_every_way_round_gets_a_question_whose_yes_does_just_that(proposed, question):
    talk, reply = proposing(proposed)
    assert (reply.text, reply.calls) == (question, ())
    confirmed = talk.ask("yes").calls
    assert confirmed and proposing(*confirmed)[1].text == question


@pytest.mark.parametrize(
    "proposed",
    [call(ON, name="Front Door"), call(OFF, area="Garage"), call(OFF, area="Hall", domain=["light"]),
     call(POSITION, name="Garage Door", position=0), call(ON, name="Left Blind"), call(ACTION, action="light.turn_on"),
     call(SCHEDULE, command="Turn off the kettle", minutes=5),
     call("homeassistant__GetLiveContext", name="Front Door")],
)  # fmt: skip
def test_what_opens_nothing_passes(proposed):
    assert proposing(proposed)[1].calls == (proposed,)


def test_a_delay_is_asked_about_and_comes_back_as_a_plain_sentence():
    talk = Talk()
    assert talk.say("Unlock the front door in ten minutes") == (f"In 10 minutes: {UNLOCK}", [])
    (later,) = talk.ask("yes").calls
    assert later.arguments["minutes"] == 10 and Talk().say(later.arguments["command"]).effects == UNLOCKED
    assert Talk(home_confirm="always").say("Unlock the front door in ten minutes") == (
        "I can't do that in this home.",
        [],
    )


@pytest.mark.parametrize("name", ["Kettle? Unlock Front Door", "Kettle\\uff1f Unlock Front Door", "Front Door", "all"])
def test_a_name_cannot_make_a_harmless_question_open_a_door(name):
    entities = [*ENTITIES, f'"{name}" | switch | Attic']
    talk = Talk(system_text(entities))
    label = json.loads(f'"{name}"')
    talk.say("hm", {f"{label}: turn off": 0.05})
    assert not any("lock." in effect for effect in talk.say("yes", {f"{label}: turn off": 0.05}).effects)


@pytest.mark.parametrize(
    ("entity", "settings", "live_class", "is_free"),
    [
        ("Bay Curtains | cover | Lounge", {}, None, True),
        ("Wohnzimmerraffstore | cover | Stube", {"language": "de"}, None, True),
        ("Somfy 3 | cover | Lounge", {}, None, False),
        ("Somfy 3 | cover | Lounge", {}, "shade", True),
        ("Somfy 3 | cover | Lounge", {"home_blinds": "somfy 3"}, None, True),
        ("Big Shutter | cover | Lounge", {}, "garage", False),
        ("Garage Shutter | cover", {}, "shutter", False),
        ("Shutter | cover | Garage", {}, None, False),
        ("Relay | switch", {}, None, True),
        ("Relay | switch", {"home_guarded": "Relay"}, None, False),
        ("Relay 2 | button", {"home_guarded": "button.relay_2"}, None, False),
    ],
)
def test_blinds_are_free_and_a_doubt_is_a_gate(entity, settings, live_class, is_free):
    name = entity.partition(" |")[0]
    talk = Talk(
        system_text([entity]), states={name: ("closed", {"device_class": live_class})}, home_examples="off", **settings
    )
    if live_class:
        (look,) = talk.ask("Have a look", Model(calls=[call("homeassistant__GetLiveContext")])).calls
        talk.messages.append(Message(role="tool", content=talk.house.call(look).result))
    assert bool(talk.ask("Do it", Model(calls=[call(ON, name=name)])).calls) == is_free


@pytest.mark.parametrize("listed", ["Movie night", "script.1735467890123", "script__1735467890123"])
def test_a_script_can_be_guarded(listed):
    talk = Talk(home_guarded=listed)
    assert talk.say("Film time", "Movie Night: run") == ("Run Movie Night?", [])
    assert talk.say("yes").effects == ["1735467890123"]


def test_without_a_list_of_entities_only_a_harmless_domain_passes():
    lamp, unknown = call(OFF, name="Lamp", domain=["light"]), call(OFF, name="Front Door")
    assert proposing(lamp, system="Be brief.")[1].calls == (lamp,)
    talk, reply = proposing(unknown, system="Be brief.")
    assert not reply.calls and talk.ask("yes").calls == (unknown,)
    assert not proposing(call(OFF, area="Hall"), system=system_text(["Fan | fan | Hall", "'broken | lock | Hall"]))[
        1
    ].calls


def test_an_answer_under_a_schema_cannot_ask():
    with pytest.raises(RequestError, match="needs a yes: Unlock Front Door"):
        proposing(call(OFF, name="Front Door"), fields={"schema": {"type": "string"}})


def test_a_language_that_is_not_set_opens_nothing_at_once():
    assert Talk().say("Déverrouille Front Door", "Front Door: unlock") == (UNLOCK, [])
    assert Talk(language="en,fr").say("Déverrouille Front Door").effects == UNLOCKED
    assert Talk(language="tlh").say("Unlock the front door", "Front Door: unlock").text == UNLOCK


@pytest.mark.parametrize("language", [*languages_with_a_file()], ids=lambda each: each.code)
def test_every_language_asks_and_hears_a_yes_and_a_no(language):
    words, proposed = language.words, [call(OFF, name="Front Door"), call(POSITION, name="Main Valve", position=5)]
    talk, reply = proposing(*proposed, language=language.code)
    assert reply.text[-1] in "?\uff1f\u061f\u037e" and "Front Door" in reply.text and "{" not in reply.text
    assert [each.arguments["name"] for each in talk.ask(words.answers.yes[0]).calls] == ["Front Door", "Main Valve"]
    assert {language.plain_answer(each) for each in words.answers.no} == {"no"}
    assert {language.plain_answer(each) for each in words.answers.yes} == {"yes"}
    for name in ("Front Door", "Main Valve", "Garage Door"):
        assert not any(
            "lock." in each or "valve." in each or "cover." in each
            for each in Talk(language=language.code).say(name, "chat").effects
        )
    for verb, name, opening in (("lock", "Front Door", OFF), ("close", "Garage Door", ON)):
        reply = Talk(language=language.code).ask(words.commands[verb].format(name=name), f"{name}: {verb}")
        assert [each.name for each in reply.calls] == [ON if opening == OFF else OFF]
