"""A made-up house, with tools in the shape of Home Assistant's."""

from edge.api.messages import Message, Tool

ENTITIES = (
    "Hall Light | light | Hall",
    "Counter Strip | light | Kitchen, Galley",
    "Kitchen Light | light | Kitchen, Galley",
    "Floor Lamp, Reading Lamp | light | Lounge",
    "Ceiling | light | Bedroom 1",
    "Ceiling | light | Bedroom 2",
    "Kettle | switch | Kitchen, Galley",
    "Tower Fan | fan | Backyard",
    "Heating | climate | Lounge",
    "Front Door | lock | Hall",
    "Front Door | binary_sensor | Hall",
    "Shed Door | lock | Backyard",
    "Garage Door | light | Garage",
    "Garage Door | cover | Garage",
    "Left Blind | cover | Lounge",
    "Right Blind | cover | Lounge",
    "Stereo | media_player | Lounge",
    "Chores | todo",
)
TEXT, TEXTS = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
WHERE = {"name": TEXT, "area": TEXT, "floor": TEXT, "domain": TEXTS}
CLASSES = {"device_class": {"type": "array", "items": {"type": "string", "enum": ["blind", "garage"]}}}


def tool(name, slots, *required):
    parameters = {"type": "object", "properties": slots, "required": list(required)}
    return Tool(function={"name": name, "parameters": parameters})


TOOLS = (
    tool("intent__HassTurnOn", WHERE | CLASSES),
    tool("intent__HassTurnOff", WHERE | CLASSES),
    tool("intent__HassSetPosition", WHERE | {"position": {}}, "position"),
    tool("light__HassLightSet", WHERE | {"color": TEXT, "temperature": {}, "brightness": {"type": "integer"}}),
    tool("climate__HassClimateSetTemperature", {"name": TEXT, "temperature": {"type": "number"}}, "temperature"),
    tool("media_player__HassMediaPause", WHERE),
    tool("todo__HassListAddItem", {"item": TEXT, "name": TEXT}, "item", "name"),
    tool("intent__HassStartTimer", {"minutes": {"type": "integer"}}),
    tool("script__movie_night", {}),
    tool("homeassistant__GetLiveContext", {"name": TEXT, "area": TEXT, "domain": {}}),
)


def system_text(entities=ENTITIES, room=None):
    keys = ("- names", "  domain", "  areas")
    lines = [f"{key}: {value}" for each in entities for key, value in zip(keys, each.split(" | "), strict=False)]
    speaker = [f"You are in area {room} and all generic commands should target this area."] if room else []
    return "\n".join(["The devices:", *lines, "", "Call the tools.", *speaker])


def messages_for(said, *later, **house):
    return (Message(role="system", content=system_text(**house)), Message(role="user", content=said), *later)
