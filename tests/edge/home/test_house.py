import json

import pytest
import yaml

from edge.api.messages import Tool
from edge.home.house import MAX_ENTITIES, Entity, read_house, read_speaker, read_states
from edge.home.intents import intent_table, is_for_a_house
from tests.support.house import TOOLS, system_text, tool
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
        house = read_house(each["system"])
        assert len(house.entities) == each["system"].count("\n- names: ")
        assert is_for_a_house(tools) and intent_table(house, tools).runnable == ()
    assert read_speaker(each["system"]).area == "Kitchen"


def test_the_speaker_may_have_a_floor():
    assert read_speaker(system_text(room="Hall (east) (floor Ground Floor)")) == ("Hall (east)", "Ground Floor")


def test_what_is_no_house():
    assert is_for_a_house(TOOLS) and is_for_a_house([tool("tool_HassTurnOff_post", {})])
    assert not is_for_a_house([tool("lamp", {}), tool("Hassle", {})])
    assert not read_house(system_text(["Lamp | light"] * (MAX_ENTITIES + 1))).is_complete


@pytest.mark.parametrize(
    "broken", ["'open | light", '"\\ud800" | light', "Lamp", "Lamp | Not A Domain", "'a': [ | light"]
)
def test_a_broken_entry_is_left_out(broken):
    house = read_house(system_text([broken, "Fan | fan"]))
    assert house.entities == (Entity(("Fan",), "fan"),) and not house.is_complete


def test_a_live_context_is_read_with_its_attributes():
    entry = {
        "names": "Hatch",
        "domain": "binary_sensor",
        "state": "on",
        "attributes": {"device_class": "door", "state": 1},
    }
    (state,) = read_states(yaml.dump([entry], sort_keys=False))
    assert (state.entity.name, state.state, state.plain) == ("Hatch", "on", "open")
