import json

import pytest
import yaml

from edge.api.messages import Message, Tool
from edge.home.actions import Toolbox
from edge.home.examples import example_turn
from edge.home.house import MAX_ENTITIES, Entity, find_house, read_house
from edge.home.words import is_same_word, words_of
from tests.support.house import TOOLS, messages_for, system_text, tool
from tests.support.outside import shared

ODD_NAMES = [
    "Tom's lamp",
    "12",
    "on",
    "Küche: Decke",
    "💡 #1",
    "客厅灯",
    '"Big" one',
    "- x",
    "very long " * 12 + "name",
]


@pytest.mark.parametrize("name", ODD_NAMES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("allow_unicode", [True, False])
def test_names_are_read_as_yaml_writes_them(name, line_end, allow_unicode):
    entry = {"names": f"{name}, Alias", "domain": "light", "state": "on", "areas": name, "attributes": {"domain": "x"}}
    listed = yaml.dump([entry], allow_unicode=allow_unicode, sort_keys=False)
    house = read_house(f"Devices:\n{listed}\nMore: text".replace("\n", line_end))
    assert house.entities == (Entity((name, "Alias"), "light", (name,)),)


def test_both_recorded_forms_are_read_and_all_their_tools_are_known():
    recorded = [*json.loads((shared("home-commands") / "houses.json").read_text()).values()]
    request = json.loads((shared("home-assistant") / "request_satellite_kitchen.json").read_text())
    recorded.append({"system": request["messages"][0]["content"], "tools": request["tools"]})
    for each in recorded:
        tools = [Tool(**fields) for fields in each["tools"]]
        house = find_house([Message(role="system", content=each["system"])], tools)
        assert len(house.entities) == each["system"].count("\n- names: ")
        assert Toolbox(tools).others == []
    assert house.speaker_area == "Kitchen"


def test_the_speaker_may_have_a_floor():
    house = read_house(system_text(room="Hall (east) (floor Ground Floor)"))
    assert (house.speaker_area, house.speaker_floor) == ("Hall (east)", "Ground Floor")


def test_what_is_no_house():
    assert find_house(messages_for("Hi"), TOOLS)
    assert find_house(messages_for("Hi"), [tool("lamp", {})]) is None
    assert find_house([Message(role="user", content=system_text())], TOOLS) is None
    assert find_house(messages_for("Hi", entities=["Lamp | light"] * (MAX_ENTITIES + 1)), TOOLS) is None


@pytest.mark.parametrize(
    "broken", ["'open | light", '"\\ud800" | light', "Lamp", "Lamp | Not A Domain", "'a': [ | light"]
)
def test_a_broken_entry_is_left_out(broken):
    assert read_house(system_text([broken, "Fan | fan"])).entities == (Entity(("Fan",), "fan"),)


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [("Lights", "light", True), ("KÜCHE", "kuche", True), ("lampę", "lampa", True), ("fans", "fan", True),
     ("gate", "garage", False), ("front", "frost", False), ("101", "1012", False), ("bed", "bedroom", False)],
)  # fmt: skip
def test_words_match_despite_their_endings(first, second, is_same):
    assert is_same_word(*words_of(first), *words_of(second)) == is_same


def test_the_examples_come_from_the_house_and_not_from_the_room():
    def shown(**house):
        return example_turn(read_house(system_text(**house)), Toolbox(TOOLS))[1].content

    assert shown(room="Hall") == shown(room="Lounge")
    assert "Call: lock " in shown() and "Call: pause Stereo" in shown()
    small = shown(entities=["Fountain | switch"])
    assert "Call: turn on Fountain" in small and "lock" not in small and "find a fountain" not in small
