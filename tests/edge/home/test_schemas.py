import jsonschema
import pytest

from tests.support.home import Model, Talk
from tests.support.house import TOOLS, system_text, tool

LIGHT = {"domain": ["light"]}


def callable_tools(said, tools=TOOLS, **house):
    Talk(system_text(**house), tools, fields={"tool_choice": "required"}).ask(said, model := Model())
    return model.work[0].callable_tools


def accepts(intent, arguments, said="Do it", **house):
    narrowed = callable_tools(said, **house)
    (function,) = (each.function for each in narrowed if each.function.name.endswith(intent))
    return jsonschema.Draft202012Validator(function.accepted_parameters).is_valid(arguments)


@pytest.mark.parametrize(
    ("intent", "arguments", "is_valid"),
    [
        ("TurnOn", {"name": "Reading Lamp"}, True),
        ("TurnOn", {"name": "Hall Light", **LIGHT}, True),
        ("TurnOn", {"area": "Galley", **LIGHT}, True),
        ("TurnOn", {"name": "Ceiling", "area": "Bedroom 2", **LIGHT}, True),
        ("TurnOn", {"name": "Ceiling"}, False),
        ("TurnOn", {"name": "Garage Door"}, False),  # a light or a cover?
        ("TurnOn", {"name": "Sauna"}, False),
        ("TurnOn", {"name": "Hall Light", "area": "Kitchen"}, False),
        ("TurnOn", {"name": "Kettle", **LIGHT}, False),
        ("TurnOn", {"area": "Backyard", **LIGHT}, False),
        ("TurnOn", {"name": "Hall Light", "floor": "1"}, False),
        ("TurnOff", {"area": "Hall", "domain": ["lock"]}, False),
        ("TurnOff", {}, False),
        ("LightSet", {"name": "Kettle", "brightness": 5}, False),
        ("SetPosition", {"name": "Left Blind", "position": 50}, True),
        ("SetPosition", {"name": "Left Blind", "position": "half"}, False),
        ("SetPosition", {"name": "Left Blind", "position": 101}, False),
        ("SetPosition", {"name": "Left Blind"}, False),
        ("StartTimer", {"minutes": 5}, True),
        ("GetLiveContext", {}, True),
        ("GetLiveContext", {"area": "Attic"}, False),
    ],
)
def test_only_combinations_that_exist_are_valid(intent, arguments, is_valid):
    assert accepts(intent, arguments) == is_valid


def test_a_floor_and_a_device_class_need_ground_in_the_request():
    floor, blinds = {"floor": "Upstairs", **LIGHT}, {"area": "Lounge", "domain": ["cover"], "device_class": ["blind"]}
    assert accepts("TurnOn", floor, "Lights on upstairs", room="Hall (floor Upstairs)")
    assert not accepts("TurnOn", floor, "Lights on", room="Hall (floor Upstairs)")
    assert accepts("TurnOn", blinds, "Open the blinds") and not accepts("TurnOn", blinds, "Open up")


def test_a_tool_that_reaches_nothing_is_left_out_and_an_odd_one_is_left_alone():
    tools = (*TOOLS[:3], tool("HassLightSet", "no slots"))
    narrowed = callable_tools("Hi", tools, entities=["Fan | fan"])
    assert [each.function.name for each in narrowed] == ["intent__HassTurnOn", "intent__HassTurnOff", "HassLightSet"]
