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
    "Shed Door Lock | lock | Backyard",
    "Main Valve | valve | Garage",
    "Garage Door | light | Garage",
    "Garage Door | cover | Garage",
    "Left Blind | cover | Lounge",
    "Right Blind | cover | Lounge",
    "Stereo | media_player | Lounge",
    "Chores | todo",
)
TEXT, TEXTS = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
WHERE = {"name": TEXT, "area": TEXT, "floor": TEXT, "domain": TEXTS}
DURATION = {unit: {"type": "integer"} for unit in ("hours", "minutes", "seconds")}
CLASSES = {"device_class": {"type": "array", "items": {"type": "string", "enum": ["blind", "garage"]}}}


def tool(name, slots, *required, description=""):
    parameters = {"type": "object", "properties": slots, "required": list(required)}
    return Tool(function={"name": name, "description": description, "parameters": parameters})


TOOLS = (
    tool("intent__HassTurnOn", WHERE | CLASSES),
    tool("intent__HassTurnOff", WHERE | CLASSES),
    tool("intent__HassSetPosition", WHERE | {"position": {}}, "position"),
    tool("light__HassLightSet", WHERE | {"color": TEXT, "temperature": {}, "brightness": {"type": "integer"}}),
    tool("climate__HassClimateSetTemperature", {"name": TEXT, "temperature": {"type": "number"}}, "temperature"),
    tool("media_player__HassMediaPause", WHERE),
    tool("todo__HassListAddItem", {"item": TEXT, "name": TEXT}, "item", "name"),
    tool("intent__HassStartTimer", DURATION | {"name": TEXT}),
    tool("intent__HassIncreaseTimer", DURATION),
    tool("intent__schedule_command", DURATION | {"command": TEXT}, "command"),
    tool("script__1735467890123", {}, description="Dims the lounge. Aliases: ['Movie Night']"),
    tool("script__wake_me", {"at": TEXT}, "at", description="Sets the alarm clock."),
    tool("media_player__search_media", {"search_query": TEXT, "player_name": TEXT}, "search_query"),
    tool("media_player__play_media", {"media_content_id": TEXT, "media_content_type": TEXT, "player_name": TEXT}),
    tool("assist_satellite__broadcast", {"message": TEXT, "area": TEXT}, "message"),
    tool("llm__GetDateTime", {}),
    tool("homeassistant__GetLiveContext", {"name": TEXT, "area": TEXT, "domain": {}}),
)


def system_text(entities=ENTITIES, room=None):
    keys = ("- names", "  domain", "  areas")
    lines = [f"{key}: {value}" for each in entities for key, value in zip(keys, each.split(" | "), strict=False)]
    speaker = [f"You are in area {room} and all generic commands should target this area."] if room else []
    return "\n".join(["The devices:", *lines, "", "Call the tools.", *speaker])


def messages_for(said, *later, **house):
    return (Message(role="system", content=system_text(**house)), Message(role="user", content=said), *later)
