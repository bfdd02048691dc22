"""A stand-in gives the model's likelihoods, so that each rule is tested by itself."""

import pytest

from edge.api.messages import Message
from edge.home.actions import QUIET_VERBS, VERBS
from edge.home.decision import AS_AN_ORDER, NOT_FOUND, WANTS
from edge.home.examples import KIND, MEANING, REPLY
from edge.home.hold import MAX_REQUEST_CHARACTERS, hold_to_house
from edge.home.queries import Weigh
from tests.support.house import TOOLS, messages_for, tool

LIGHT, LOCK, COVER = ({"domain": [domain]} for domain in ("light", "lock", "cover"))
ON, OFF, LIGHT_SET = "HassTurnOn", "HassTurnOff", "HassLightSet"


def decide(
    said,
    meaning=None,
    verbs=None,
    calls=None,
    kinds=None,
    wishes=None,
    likelihood=0.9,
    messages=None,
    setting="",
    tools=TOOLS,
    **house,
):
    """By default the model repeats the request, and prefers any candidate to none."""
    meaning = meaning or said
    verb = next(each for each in (*VERBS, *QUIET_VERBS) if meaning.startswith(each))
    inquiry, answer = hold_to_house(messages or messages_for(said, **house), tools).decide(), None
    try:
        while True:
            query = inquiry.send(answer)
            if isinstance(query, Weigh):
                by_cue = {MEANING: verbs or {verb: 0.9}, KIND: kinds, WANTS: wishes}
                weights = next((each for cue, each in by_cue.items() if query.text.endswith(cue)), calls)
                answer = {f" {key}": value for key, value in weights.items()} if weights else {query.options[0]: 0.9}
            elif query.text.endswith(" set") and verb != "set":
                answer = {setting: likelihood}
            elif likelihood < query.least_likelihood:
                answer = {}
            else:
                answer = {" Words." if query.text.endswith(REPLY) else meaning.removeprefix(verb): likelihood}
    except StopIteration as end:
        return end.value


def done(*arguments, **options):
    decision = decide(*arguments, **options)
    assert not decision.functions and bool(decision.calls) != bool(decision.reply)
    return [(call.name.rpartition("__")[2], call.arguments) for call in decision.calls]


def offered(decision):
    return [function.name.rpartition("__")[2] for function in decision.functions]


@pytest.mark.parametrize(
    ("meaning", "intent", "arguments"),
    [
        ("turn on the hall light", ON, {"name": "Hall Light", **LIGHT}),
        ("turn off reading lamp", OFF, {"name": "Floor Lamp", **LIGHT}),
        ("turn on kitchen light", ON, {"name": "Kitchen Light", **LIGHT}),
        ("turn on kitchen lights", ON, {"area": "Kitchen", **LIGHT}),
        ("turn on lights in the galley", ON, {"area": "Kitchen", **LIGHT}),
        ("turn off all lights", OFF, LIGHT),
        ("turn off upstairs lights", OFF, {"floor": "upstairs", **LIGHT}),
        ("turn on bedroom 2 ceiling", ON, {"name": "Ceiling", "area": "Bedroom 2", **LIGHT}),
        ("turn on hall lamp", ON, {"name": "Hall Light", **LIGHT}),
        ("turn on bulb in the hall", ON, {"name": "Hall Light", **LIGHT}),
        ("start back yard fan", ON, {"name": "Tower Fan", "domain": ["fan"]}),
        ("lock front door", ON, {"name": "Front Door", **LOCK}),
        ("unlock hall lock", OFF, {"name": "Front Door", **LOCK}),
        ("open garage", ON, {"name": "Garage Door", **COVER}),
        ("close lounge blinds", OFF, {"area": "Lounge", **COVER}),
        ("open left blind to 30%", "HassSetPosition", {"name": "Left Blind", **COVER, "position": 30}),
        ("set hall light brightness to 40", LIGHT_SET, {"name": "Hall Light", **LIGHT, "brightness": 40}),
        ("set hall light to 2700", LIGHT_SET, {"name": "Hall Light", **LIGHT, "temperature": 2700}),
        ("set hall light to sky blue", LIGHT_SET, {"name": "Hall Light", **LIGHT, "color": "sky blue"}),
        ("set lounge temperature to 20,5", "HassClimateSetTemperature", {"name": "Heating", "temperature": 20.5}),
        ("pause lounge music", "HassMediaPause", {"name": "Stereo", "domain": ["media_player"]}),
        (
            'add "sweep and lock shed" to todo list',
            "HassListAddItem",
            {"name": "Chores", "item": "sweep and lock shed"},
        ),
    ],
)
def test_a_meaning_becomes_a_call_that_the_house_can_carry_out(meaning, intent, arguments):
    assert done(meaning) == [(intent, arguments)]


@pytest.mark.parametrize(
    "meaning",
    [
        *(
            "turn on attic light",
            "turn on kitchen fan",
            "turn on light",
            "turn on ceiling",
            "turn on bedroom 3 ceiling",
        ),
        *("unlock back door", "unlock door", "unlock all doors", "unlock hall", "unlock front gate", "open front door"),
        *(
            "turn off front door",
            "open lounge blind",
            "open garden gate",
            "open upstairs covers",
            "lock kettle",
            "turn on hall kettle",
        ),
        *("set hall light to 140", "set heating to warm", "turn on hall light, turn on attic light"),
    ],
)
def test_however_sure_the_model_is_these_get_words(meaning):
    assert done(meaning) == []


def test_two_clauses_make_two_calls():
    assert [intent for intent, _ in done("turn off hall light and lock front door")] == [OFF, ON]
    assert [call["name"] for _, call in done("turn on kettle, stereo and fan")] == ["Kettle", "Stereo", "Tower Fan"]
    assert [call for _, call in done("turn on kitchen and hall lights")] == [
        {"area": "Kitchen", **LIGHT},
        {"name": "Hall Light", **LIGHT},
    ]
    assert len(done("turn on salt and pepper lamp", entities=["Salt and Pepper Lamp | light"])) == 1


def test_the_speakers_room_settles_what_is_unclear():
    assert done("turn on lights", room="Kitchen") == [(ON, {"area": "Kitchen", **LIGHT})]
    assert done("turn on ceiling", room="Bedroom 1") == [(ON, {"name": "Ceiling", "area": "Bedroom 1", **LIGHT})]
    assert done("turn on hall light", room="Kitchen") == [(ON, {"name": "Hall Light", **LIGHT})]


def test_candidates_are_weighed_against_none():
    assert done("turn on hall bulb", calls={"turn on Hall Light": 0.3, "none": 0.1})
    assert not done("turn on hall bulb", calls={"turn on Hall Light": 0.3, "none": 0.2})
    assert not done("turn on bulb", calls={"turn on Hall Light": 0.3})  # one of many
    assert not done("turn on sauna", calls={"turn on Kettle": 0.05})


def test_opening_needs_more_certainty_than_shutting():
    assert done("lock front door", verbs={"lock": 0.6, "do not": 0.2})
    assert not done("unlock front door", verbs={"unlock": 0.6, "do not": 0.2})
    assert not done("unlock front door", verbs={"unlock": 0.6, "lock": 0.2})
    assert not done("open left blind", verbs={"open": 0.3})
    assert not done("turn on kettle", verbs={"turn on": 0.5, "do not": 0.3})


def test_verbs_for_one_call_add_up_and_one_that_does_not_apply_is_passed_over():
    assert done("turn on kettle", verbs={"turn on": 0.3, "start": 0.3, "do not": 0.2})
    assert done("turn on front door", verbs={"turn on": 0.5, "lock": 0.4}) == [(ON, {"name": "Front Door", **LOCK})]


def test_a_door_and_its_light_of_one_name_are_told_apart_by_the_verbs():
    assert done("turn on garage door", verbs={"turn on": 0.6, "open": 0.3}) == [(ON, {"name": "Garage Door", **COVER})]
    assert done("turn on garage door", verbs={"turn on": 0.9, "open": 0.03}) == [(ON, {"name": "Garage Door", **LIGHT})]
    assert done("turn on garage door light", verbs={"turn on": 0.6, "open": 0.3})[0][1]["domain"] == ["light"]


def test_a_lock_must_be_named_by_the_user_and_not_by_the_model():
    assert not done("unlock the cellar", "unlock front door")
    system, question = messages_for("Is the front door locked?")
    history = [system, question, Message(role="assistant", content="Yes."), Message(role="user", content="Unlock it")]
    assert done("Unlock it", "unlock front door", messages=history)


def test_the_model_may_fill_in_a_name_but_not_swap_one():
    assert done("start the fan", "start tower fan") and done("open the garage", "open garage door")
    assert not done("start the attic fan", "start tower fan")
    assert not done("unlock the door", "unlock front door")  # there are two
    assert not done("open the car door", "open garage door")
    assert done("unlock the hall lock", "unlock front door lock")


def test_the_model_may_not_drop_what_sets_a_door_apart():
    house = {"entities": ["Front Door | lock | Hall"]}
    assert done("please unlock door", "unlock door", **house) and done("unlock the hall door", "unlock door", **house)
    assert not done("unlock the back door", "unlock door", **house)


def test_nothing_is_opened_on_a_question_mark():
    assert not done("Should I unlock the front door?", "unlock front door")
    assert done("Could you lock the front door?", "lock front door") and done("Kettle on?", "turn on kettle")


def test_nothing_is_opened_for_one_who_may_only_want_to_know():
    curious, decided = {"to unlock": 0.3, "to know": 0.06, "instructions": 0.04}, {"to unlock": 0.5, "to know": 0.1}
    assert decide("how do I unlock the front door", "unlock front door", wishes=curious).reply == AS_AN_ORDER
    assert done("can you unlock the front door", "unlock front door", wishes=decided)
    assert not done("unlock front door", wishes={"something else": 0.9})
    assert done("lock front door", wishes=curious) and done("turn on kettle", wishes=curious)


def test_a_guarded_entity_gets_a_second_look():
    kinds = {"command": 0.3, "question": 0.4}
    assert done("turn on kettle", kinds=kinds) and not done("lock front door", kinds=kinds)


def test_a_value_that_the_user_named_is_not_lost():
    verbs, call = {"turn on": 0.6, "set": 0.3}, (LIGHT_SET, {"name": "Hall Light", **LIGHT, "color": "blue"})
    assert done("turn hall light blue", "turn on hall light", verbs, setting=" hall light to blue") == [call]
    assert done("hall light on", "turn on hall light", verbs, setting=" hall light to on")[0][0] == ON


def test_a_translation_needs_to_be_likely():
    assert done("Flurlicht an", "turn on hall light")
    assert not done("Flurlicht an", "turn on hall light", likelihood=0.2)


def test_numbers_are_the_users():
    assert done("hall light to forty", "set hall light to 40")
    assert done("turn on bedroom 1 fan", "turn on bedroom fan", entities=["Bedroom Fan | fan | Bedroom 1"])
    assert not done("turn on bedroom 2 fan", "turn on bedroom fan", entities=["Bedroom Fan | fan | Bedroom 1"])
    assert not done("hall light to 45", "set hall light to 40")
    assert not done("hall light on in 5 minutes", "turn on hall light")


def test_an_unlikely_reply_is_not_spoken():
    assert decide("turn on attic light").reply == "Words."
    assert decide("turn on attic light", likelihood=0.01).reply == NOT_FOUND


def test_what_asks_for_no_action():
    assert done("do not unlock front door") == done("later") == []
    assert done("check front door") == [("GetLiveContext", {"area": "Hall"})]
    assert offered(decide("talk")) == ["GetLiveContext", "movie_night"]
    assert offered(timer := decide("timer")) == ["HassStartTimer"] and timer.must_call
    assert ON not in offered(decide("turn on kettle " + "x" * MAX_REQUEST_CHARACTERS))


def test_a_device_without_timers_does_not_cancel_all_for_want_of_another_tool():
    tools = (TOOLS[0], tool("HassCancelAllTimers", {}))
    assert done("timer", tools=tools) == [] and offered(decide("cancel", tools=tools)) == ["HassCancelAllTimers"]


def test_a_script_is_offered_if_the_request_names_it():
    assert offered(decide("start movie night", calls={"none": 0.5})) == ["movie_night"]


def test_after_a_result_only_a_condition_may_still_act():
    def after(name, meaning):
        call = Message(role="assistant", tool_calls=[{"function": {"name": name}}])
        return offered(decide(meaning, messages=messages_for(meaning, call, Message(role="tool", content="{}"))))

    assert after("intent__HassTurnOn", "turn on kettle") == ["movie_night"]
    assert after("homeassistant__GetLiveContext", "check kettle") == ["movie_night"]
    assert ON in after("homeassistant__GetLiveContext", "depends")
