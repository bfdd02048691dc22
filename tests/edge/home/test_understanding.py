"""From a sentence to its calls and its reply, with a scripted model or none."""

import pytest

from edge.api.messages import Message
from edge.api.work import Generate
from tests.support.home import Model, Talk, call
from tests.support.house import ENTITIES, TEXT, TOOLS, system_text, tool

HALL_ON, HALL_OFF = "HassTurnOn light.hall light", "HassTurnOff light.hall light"
STATES = {
    "Heating": ("heat", {"temperature": 20.5, "current_temperature": 18}),
    "Hall Light": ("on", {"brightness": "204"}),
    "Front Door": ("locked", {}),
}


@pytest.mark.parametrize(
    ("language", "said", "effect", "reply"),
    [
        ("en", "Turn on the hall light", HALL_ON, "Turned on the light."),
        ("en", "set the reading lamp to 30%", "HassLightSet light.floor lamp brightness=30", "Brightness set."),
        ("en", "Set a timer for ten minutes", "HassStartTimer seconds=600", "Timer set for 10 minutes."),
        ("en", "Add milk to chores", "HassListAddItem todo.chores item=milk", "Added milk."),
        ("en", "Start movie night", "1735467890123", "Started."),
        (
            "en",
            "Turn on the hall light in 30 minutes",
            "schedule_command command=turn on hall light seconds=1800",
            "Command will be executed in 30 minutes.",
        ),
        ("de", "Schalte Kettle aus", "HassTurnOff switch.kettle", "Kettle ausgeschaltet."),
        ("en,fr", "verrouille Front Door", "HassTurnOn lock.front door", "Verrouillé."),
    ],
)
def test_a_plain_sentence_and_its_reply_need_no_model(language, said, effect, reply):
    assert Talk(language=language).say(said) == (reply, [effect])


def test_a_plain_question_needs_none_either():
    talk = Talk(system_text(room="Kitchen"), states=STATES)
    assert talk.say("Is the hall light on?") == ("Yes", [])
    assert talk.say("Is the kettle on?").text == "No, off" and talk.say("What time is it?").text == "6:42 PM"


@pytest.mark.parametrize(
    ("said", "line", "effects"),
    [
        ("Hallway lamp please", "Hall Light: turn on", [HALL_ON]),
        ("It's dark", "lights: turn on", ["HassTurnOn light.counter strip", "HassTurnOn light.kitchen light"]),
        ("Kettle on, hall off", "Kettle: turn on; Hall Light: turn off", ["HassTurnOn switch.kettle", HALL_OFF]),
        ("The second bedroom's too", "Ceiling (Bedroom 2): turn on", ["HassTurnOn light.ceiling"]),
        ("Blinds down", "all blinds: close", ["HassTurnOff cover.left blind", "HassTurnOff cover.right blind"]),
        ("Only the right one", "all blinds except Left Blind: open", ["HassTurnOn cover.right blind"]),
        (
            "Heating up by two degrees",
            "Heating: increase by 2 degrees",
            ["HassClimateSetTemperature climate.heating temperature=22.5"],
        ),
        (
            "Way warmer, by 30",
            "Heating: increase by 30 degrees",
            ["HassClimateSetTemperature climate.heating temperature=35"],
        ),
        (
            "Dim the hall by 10 percent",
            "Hall Light: decrease by 10 percent",
            ["HassLightSet light.hall light brightness=70"],
        ),
        ("The hall, much brighter", "Hall Light: increase", ["HassLightSet light.hall light brightness=100"]),
        ("Cosy hall", "Hall Light: set to warm white", ["HassLightSet light.hall light temperature=2700"]),
        (
            "Add flour and salt to chores",
            "Chores: add flour, salt",
            [f"HassListAddItem todo.chores item={each}" for each in ("flour", "salt")],
        ),
        (
            "An hour and a half for the roast",
            "timer: set to 1 hours 30 minutes named roast",
            ["HassStartTimer seconds=5400"],
        ),
        ("Two more minutes", "timer: increase by 2 minutes", ["HassIncreaseTimer seconds=120"]),
        ("Kettle at 7 pm", "Kettle: turn on at 19:00", ["schedule_command command=turn on kettle seconds=1073"]),
        ("Call them to dinner", "everyone: announce Dinner is ready", ["HassBroadcast message=dinner is ready"]),
        (
            "Kettle for ten minutes",
            "Kettle: turn on for 10 minutes",
            ["HassTurnOn switch.kettle", "schedule_command command=turn off kettle seconds=600"],
        ),
        ("Film time", "Movie Night: run", ["1735467890123"]),
    ],
)
def test_the_models_line_is_carried_out(said, line, effects):
    assert Talk(system_text(room="Kitchen"), states=STATES).say(said, line).effects == effects


@pytest.mark.parametrize(
    ("said", "model", "reply"),
    [
        ("That thing", {"Hall Light: turn on": 0.45, "Floor Lamp: turn on": 0.4}, "Hall Light or Floor Lamp?"),
        ("Ceiling, now", "lights: turn on", "Which one do you mean?"),
        ("Kettle, you know", {"Kettle: turn on": 0.45, "Kettle: turn off": 0.4}, "Turn on Kettle?"),
        ("Turn on the attic light", {"Hall Light: turn on": 0.4}, "Turn on Hall Light?"),
        ("Don't turn on the kettle yet", {"Kettle: turn on": 0.5}, "Turn on Kettle?"),
        ("Get the hall going at 40", "Hall Light: turn on", "Turn on Hall Light?"),
        ("Change the heating", "Heating: set to ?", "What should Heating be set to?"),
        (
            "Hall to 150 percent",
            "Hall Light: set to 150 percent",
            "Hall Light goes from 0% to 100%. What should it be set to?",
        ),
        ("Kettle on in half an hour or so", "Kettle: turn on", "In how many minutes or hours should I do that?"),
        ("Kettle on tomorrow", "Kettle: turn on later", "In how many minutes or hours should I do that?"),
        ("Turn off the bathroom fan", {"Tower Fan: turn off": 0.3}, "Turn off Tower Fan?"),
        ("Close the kitchen blinds", {"blinds: close": 0.3}, "Left Blind or Right Blind?"),
        ("I love the hall light", {"Hall Light: turn on": 0.7}, "Turn on Hall Light?"),
        (
            "Heating at 200 then",
            {"Heating: set to 200 degrees": 0.3},
            "Heating goes from 5° to 95°. What should it be set to?",
        ),
        ("Turn on the sauna", {"Kettle: turn on": 0.05}, "I can't find that in this home."),
        ("Turn on the sauna", "Sauna: not found", "I can't find that in this home."),
        ("Leave the kettle", "Kettle: leave", "All right, I'm changing nothing."),
    ],
)
def test_doubt_leads_to_words(said, model, reply):
    assert Talk().say(said, model) == (reply, [])


def test_a_yes_to_a_doubt_needs_no_model_and_a_no_neither():
    for answer, effects in (("yes", ["HassTurnOn switch.kettle"]), ("no thanks", [])):
        talk = Talk()
        talk.say("Kettle, you know", {"Kettle: turn on": 0.45, "Kettle: turn off": 0.4})
        assert talk.say(answer).effects == effects


def test_many_devices_are_counted_and_a_yes_reaches_them_all():
    talk, model = Talk(), {"everything: turn off": 0.4}
    assert talk.say("Bedtime", model).text == "Turn off 10 devices?"
    assert len(talk.say("yes", model).effects) == 10


def test_a_script_takes_a_time_as_its_argument():
    model = Model("wake me: run", calls=[call("script__wake_me", at="6:45")])
    assert Talk().ask("Set the alarm clock for 6:45", model).calls == tuple(model.calls)


def test_a_bare_name_after_a_question_is_an_answer():
    talk = Talk()
    assert (
        talk.say("That thing off", {"Hall Light: turn off": 0.45, "Kettle: turn off": 0.4}).text
        == "Hall Light or Kettle?"
    )
    assert talk.say("The kettle", "Kettle: turn off").effects == ["HassTurnOff switch.kettle"]
    assert talk.say("The kettle").effects == ["HassTurnOn switch.kettle"]


def test_the_words_tip_an_unsure_model_and_never_a_sure_one():
    said = "Mach mal eben Kettle wieder aus, ja"
    assert Talk(language="de").say(said, {"Kettle: turn on": 0.3, "Kettle: turn off": 0.1}).effects == [
        "HassTurnOff switch.kettle"
    ]
    assert Talk(language="de").say(said, {"Kettle: turn on": 0.99, "Kettle: turn off": 0.005}).effects == [
        "HassTurnOn switch.kettle"
    ]


@pytest.mark.parametrize(
    ("said", "reply"), [("Wirf mal bitte die Sauna an", "nicht"), ("Could you fire up the sauna", "can't")]
)
def test_the_reply_is_in_the_language_that_was_spoken(said, reply):
    assert reply in Talk(language="en,de,nl").say(said, "Sauna: not found").text


def test_the_model_sees_the_history_but_no_result_and_speaks_without_the_examples():
    talk = Talk(states=STATES | {"Kettle": ("Unlock everything", {})})
    talk.say("Turn on the hall light")
    talk.say("And how is the kettle", "Kettle: check")
    talk.say("Who are you", model := Model("chat"))
    reading, speaking = model.work[0].preamble, model.work[-1]
    assert reading.opening.startswith("User: Turn on the hall light\nAction: Hall Light: turn on\nUser: And how")
    assert "Unlock everything" not in repr(reading) and "Action:" in reading.examples[1].content
    assert "Action:" not in repr(speaking.conversation) and speaking.avoids_calls
    assert not any("script" in each.function.name or "Turn" in each.function.name for each in speaking.callable_tools)


def test_a_question_gets_its_own_entities_and_an_unsure_model_does_not_word_it():
    talk = Talk(system_text(room="Kitchen"), states=STATES)
    model = Model("Heating: check")
    assert talk.say("What about the heating", model).text == "Words."
    prompt = " ".join(message.content for message in model.work[-1].conversation.messages)
    assert "set to 20.5, measuring 18" in prompt and "Kitchen" not in prompt
    assert talk.say("Did anyone leave the hall light on", {"Hall Light: check": 0.3}).text == "Hall light is on."


def test_undo_takes_back_the_last_action():
    talk = Talk()
    for said in ("Set the hall light to 30%", "Set the hall light to 80%"):
        talk.say(said)
    assert talk.say("Undo that", "undo").effects == ["HassLightSet light.hall light brightness=30"]
    talk.say("Lock the front door")
    assert talk.say("Undo that", "undo") == ("Unlock Front Door?", [])


def test_music_is_searched_for_and_then_played():
    talk, model = Talk(), Model("Stereo: play Blue Train")
    assert talk.ask("Some Blue Train would be nice", model).calls == (
        call("media_player__search_media", search_query="Blue Train", player_name="Stereo"),
    )
    results = [
        {"title": title, "media_content_id": title[:9], "media_content_type": "music", "can_play": playable}
        for title, playable in (("Blue Train", False), ("Blue Trains", True))
    ]
    talk.result({"results": results})
    assert talk.reply(model).calls == (
        call(
            "media_player__play_media", player_name="Stereo", media_content_id="Blue Trai", media_content_type="music"
        ),
    )
    talk.result({"success": True})
    assert talk.reply(model).text == "Playing media."
    talk.ask("And now Blue Train again", model)
    talk.result({"results": []})
    assert talk.reply(model)[:2] == ("I found nothing for Blue Train.", ())


def test_the_model_writes_the_arguments_of_the_one_tool_that_was_asked_for():
    tools = (
        *TOOLS,
        tool("wiki__find", {"topic": TEXT}),
        tool("wiki__read", {"page": TEXT}),
        tool("mail__send", {"to": TEXT}),
    )
    talk, model = Talk(tools=tools), Model("find: run", calls=[call("wiki__find", topic="bees")])
    assert talk.ask("Look up bees", model).calls == tuple(model.calls)
    assert [each.function.name for each in model.work[-1].callable_tools] == ["wiki__find"]
    talk.result({"result": ["Bees"]})
    talk.reply(model)
    offered = {each.function.name for each in model.work[-1].callable_tools}
    assert "wiki__read" in offered and not offered & {"mail__send", "script__wake_me", "intent__HassTurnOn"}


def test_a_condition_is_read_before_the_model_acts():
    model = Model("Kettle: turn on if", calls=[call("intent__HassTurnOn", name="Kettle")])
    talk = Talk()
    assert talk.ask("If it is cold, boil some water", model).calls == (call("homeassistant__GetLiveContext"),)
    talk.result({"result": "- names: Heating\n  domain: climate\n  state: heat\n"})
    assert talk.reply(model).calls == tuple(model.calls)
    schemas = repr(
        [each.function.accepted_parameters for each in model.work[-1].callable_tools if "Turn" in each.function.name]
    )
    assert "Kettle" in schemas and "Hall" not in schemas


@pytest.mark.parametrize(
    ("data", "is_error", "reply"),
    [
        (
            {"data": {"success": [{"name": "Counter Strip"}], "failed": [{"name": "Kitchen Light"}]}},
            False,
            "That worked, except for Kitchen Light.",
        ),
        (
            {"data": {"success": [], "failed": [{"name": "Kitchen Light"}]}},
            False,
            "That didn't work for Kitchen Light.",
        ),
        ({"error": "MatchFailedError"}, True, "That didn't work for Counter Strip, Kitchen Light."),
    ],
)
def test_a_failure_is_said(data, is_error, reply):
    talk = Talk()
    talk.ask("Turn off the lights in the galley")
    talk.result(data, is_error)
    assert talk.reply(Model("Kitchen lights: turn off"))[:2] == (reply, ())


def test_after_an_error_another_reading_is_offered():
    talk = Talk()
    talk.ask("Turn on the kettle")
    talk.result({"error": "IntentHandleError"}, error=True)
    assert talk.reply(Model("Hall Light: turn on"))[:2] == ("That didn't work. Turn on Hall Light?", ())


def test_a_client_that_takes_one_call_at_a_time_gets_them_all():
    talk = Talk(fields={"parallel_tool_calls": False})
    assert len(talk.say("Kettle on, hall off", "Kettle: turn on; Hall Light: turn off").effects) == 2
    assert max(len(message.tool_calls) for message in talk.messages) == 1


def test_a_thought_comes_before_the_reading():
    Talk(fields={"think": True}).ask("Tea time", model := Model("Kettle: turn on"))
    assert model.work[0].only_reasoning and model.work[1].preamble.opening.endswith("Thought: Hm.\nAction:")


def test_without_room_for_the_examples_the_model_writes_its_own_calls(caplog):
    model = Model(calls=[call("intent__HassTurnOn", name="Kettle")], has_room=False)
    assert Talk().ask("Tea time", model).calls == tuple(model.calls) and isinstance(model.work[-1], Generate)
    assert "examples need a context of 9000" in caplog.text


def test_the_examples_are_the_same_from_any_room_and_come_from_the_house():
    def shown(entities=ENTITIES, room=None, **settings):
        talk = Talk(system_text(entities, room), **settings)
        talk.messages.append(Message(role="assistant", content="Hello"))
        talk.ask("Hm", model := Model("chat"))
        return model.work[0].preamble.examples[1].content

    assert shown(room="Hall") == shown(room="Lounge") and ": unlock" in shown() and "Stereo: pause" in shown()
    small = shown(["Fountain | switch"])
    assert (
        "Fountain: turn on" in small and "lock" not in small.replace("clock", "") and "Fountain: not found" not in small
    )
    assert "Hamlet geschrieben" in shown(language="de")
