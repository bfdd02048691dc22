"""What the user's own words add to an unsure model's reading."""

import pytest

from edge.api.messages import Message
from edge.home.cues import find_cues
from edge.home.house import read_house
from edge.home.intents import intent_table
from edge.home.interpreter.likeness import name_index
from edge.home.interpreter.sentence import WELL_NAMED, Sentence
from edge.home.language import fold, load_language
from tests.support.home import Model, Talk
from tests.support.house import ENTITIES, TOOLS, system_text, tool

MORE = ("Lampa | light | Piwnica", "Martin Lamp | light | Hall", "Bathroom Fan | fan | Bathroom")


def sentence(text, code="en"):
    return Sentence(
        text, name_index(intent_table(read_house(system_text(ENTITIES + MORE)), TOOLS), load_language(code))
    )


@pytest.mark.parametrize(
    ("code", "text", "name", "is_found"),
    [
        ("en", "the hallway light", "Hall Light", True),
        ("en", "the bath room fan", "Bathroom Fan", True),
        ("en", "in the sitting room", "Lounge", True),
        ("de", "den Wasserkocher", "Kettle", True),
        ("pl", "w piwnicy", "Piwnica", True),
        ("en", "marta's lamp", "Martin Lamp", False),
        ("en", "the cellar light", "Hall Light", False),
    ],
)
def test_a_name_is_found_through_endings_and_synonyms(code, text, name, is_found):
    assert (sentence(text, code).likeness.get(name, 0) >= WELL_NAMED) == is_found


@pytest.mark.parametrize(
    ("text", "numbers", "durations"),
    [
        ("heating at twenty-three degrees, no wait, twenty-two", [22], [22 * 60]),
        ("give me ten minutes, sorry, 15", [], [900]),
        ("the blind three quarters up", [], []),
        ("at 40 in ten minutes, or rather five minutes", [40], [300]),
    ],
)
def test_a_corrected_number_replaces_the_one_before(text, numbers, durations):
    assert (sentence(text).numbers, sentence(text).durations()) == (numbers, durations)


@pytest.mark.parametrize(
    ("code", "text", "count"),
    [
        ("en", "dim the hall light, to about 30 percent", 1),
        ("en", "kettle on and hall light off", 2),
        ("pt", "põe o aquecimento nos vinte e dois", 1),
        ("es", "dieciocho grados y medio en el termostato", 1),
    ],
)
def test_a_part_with_no_device_and_no_verb_is_no_clause(code, text, count):
    assert len(sentence(text, code).clauses) == count


def test_an_idiom_cancels_the_cue_inside_it():
    english = load_language("en")
    assert "condition" in find_cues(fold("lights off if it is late"), english)
    assert "condition" not in find_cues(fold("lights off if you would"), english)


def test_a_kanas_voicing_mark_is_no_accent():
    assert fold("あげて") != fold("あけて") and fold("Éteins") == "eteins"


@pytest.mark.parametrize("said", ["Fire up the sauna fan", "Fire up the kitchen fan"])
def test_an_unsure_model_does_not_take_the_only_fan_for_another(said):
    assert Talk().say(said, {"Tower Fan: turn on": 0.3}) == ("Turn on Tower Fan?", [])


def test_a_second_step_does_not_repeat_the_first():
    lines = {"Kettle: turn off; Kettle: turn off": 0.8, "Kettle: turn off; Tower Fan: turn off": 0.001}
    assert Talk().say("Cut both the kettle and the fan", lines).effects == [
        "HassTurnOff switch.kettle",
        "HassTurnOff fan.tower fan",
    ]


def test_a_yes_to_a_change_needs_no_model():
    talk = Talk(states={"Hall Light": ("on", {"brightness": "102"})})
    assert (
        talk.say("The hall light, hmm", {"Hall Light: increase": 0.5, "Hall Light: turn off": 0.2}).text
        == "Turn up Hall Light?"
    )
    assert talk.say("Yeah, do that").effects == ["HassLightSet light.hall light brightness=60"]


def test_a_short_list_is_read_out_whole():
    talk = Talk(tools=(*TOOLS, tool("todo__get_items", {"todo_list": {}})))
    model = Model("Chores: check")
    assert talk.ask("Anything left on chores", model).calls[0].arguments == {"todo_list": "Chores"}
    talk.result({"items": [{"summary": "bins"}, {"summary": "tax", "status": "completed"}, {"summary": "lawn"}]})
    assert talk.reply(model).text == "Chores: bins, lawn."


@pytest.mark.parametrize(("probability", "sees_the_house"), [(0.9, True), (0.2, False)])
def test_a_model_that_could_not_place_a_sentence_talks_without_the_entities(probability, sees_the_house):
    model = Model({"chat": probability})
    assert Talk(language="de").say("Na so was", model).text == "Words."
    system = model.work[-1].conversation.messages[0].content
    assert "Reply in German" in system and ("Tower Fan" in system) == sees_the_house


def test_each_device_takes_the_verb_and_the_value_of_its_own_clause():
    lines = {
        "Kitchen Light: set to 70 percent": 0.2,
        "Kitchen Light: set to 70 percent; Hall Light: set to 70 percent": 0.1,
        "Kitchen Light: set to 70 percent; Hall Light: turn off": 0.01,
    }
    assert Talk().say("Hall off, kitchen light at seventy percent", lines).effects == [
        "HassLightSet light.kitchen light brightness=70",
        "HassTurnOff light.hall light",
    ]


@pytest.mark.parametrize(
    ("said", "acts"), [("It shouldn't be running, cut the kettle", True), ("Cut the kettle, no don't", False)]
)
def test_an_aside_casts_no_doubt_but_a_retraction_does(said, acts):
    assert bool(Talk().say(said, {"Kettle: turn off": 0.3}).effects) == acts


@pytest.mark.parametrize(
    ("question", "effects"),
    [
        ("Hall Light or Floor Lamp?", ["HassTurnOff light.hall light", "HassTurnOff light.floor lamp"]),
        ("Hall Light?", []),
    ],
)
def test_both_means_the_two_that_were_named_and_no_more(question, effects):
    talk = Talk()
    talk.messages += Message(role="user", content="Kill that light"), Message(role="assistant", content=question)
    assert talk.say("Both of them", {"all lights: turn off": 0.3}).effects == effects


@pytest.mark.parametrize(
    ("device", "state", "line", "reply"),
    [
        ("Tower Fan", "on", "Tower Fan: turn on", "Turn off Tower Fan?"),
        ("Tower Fan", "on", "Tower Fan: check", "Turn off Tower Fan?"),
        ("Tower Fan", "off", "Tower Fan: turn on", "Turn on Tower Fan?"),
        ("Garage Door", "closed", "Garage Door: check", "Garage door is"),
    ],
)
def test_a_remark_gets_an_offer_that_fits_the_state_but_never_to_open_a_way_in(device, state, line, reply):
    house = system_text([each for each in ENTITIES if not each.startswith("Garage Door | light")])
    heard = Talk(house, states={device: (state, {})}).say(f"That {device.lower()} bothers me", {line: 0.5})
    assert heard.text.startswith(reply) and not heard.effects
