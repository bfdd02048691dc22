"""What Home Assistant's tools do to each domain, and the verb by which the daemon knows each action."""

import ast
import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from edge.api.messages import Function, Tool
from edge.home.house import Entity, House

SWITCHED = "light switch fan input_boolean climate humidifier water_heater siren remote automation media_player"
PRESSED = "scene script button input_button"
SELECTORS = ("name", "area", "floor", "domain", "device_class")
LIVE_CONTEXT, DATE_TIME, LIST_ITEMS, TIMER_STATUS = "GetLiveContext", "GetDateTime", "todo_get_items", "HassTimerStatus"
SEARCH_MEDIA, PLAY_MEDIA, SCHEDULE, CALL_ACTION = "search_media", "play_media", "schedule_command", "call_action"
READING = (LIVE_CONTEXT, DATE_TIME, LIST_ITEMS, TIMER_STATUS, SEARCH_MEDIA, "calendar_get_events", "HassGetState")
LATER_NAMES = {"todo__get_items": LIST_ITEMS, "calendar__get_events": "calendar_get_events"}
LATER_NAMES |= {"assist_satellite__broadcast": "HassBroadcast"}
HASS_INTENT = re.compile(r"(?<![A-Za-z])Hass[A-Z][A-Za-z]*")
ALIASES = re.compile(r"(?:\.? )?Aliases: (\[.{0,2000}\])\s*$")

# What is no entity in Home Assistant, but is spoken of like one. No real domain has a capital.
TIMERS, ALL_TIMERS = Entity(("timer",), "Timers"), Entity(("all timers",), "AllTimers")
CLOCK, EVERYONE = Entity(("clock",), "Clock"), Entity(("everyone",), "Satellites")
OTHER_TOOL = "Tool"


class Unit(NamedTuple):
    word: str  # as the model writes it
    symbol: str  # as it is spoken
    low: int
    high: int


# A request does not give a thermostat's own range, or its scale. These are Home Assistant's limits in either.
PERCENT, DEGREES, KELVIN = Unit("percent", "%", 0, 100), Unit("degrees", "°", 5, 95), Unit("kelvin", " K", 1000, 12_000)
COLOURS = (
    "white", "red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "turquoise", "cyan", "magenta",
    "violet", "gold", "lime", "teal", "indigo", "lavender", "coral", "salmon", "crimson", "navy", "black",
)  # fmt: skip
WORDS_OF_SLOT = {
    "color": COLOURS,
    "fan_mode": ("auto", "low", "medium", "high", "off"),
    "mode": ("normal", "eco", "away", "boost", "comfort", "home", "sleep", "auto", "baby"),
}
FREE_SLOTS = ("item", "search_query", "message")
DURATION = "duration"  # in seconds; a call spreads it over three slots


class Action(NamedTuple):
    verb: str
    intent: str
    domains: str
    slot: str | None = None
    unit: Unit | None = None

    @property
    def is_toggle(self) -> bool:
        return self.intent in ("HassTurnOn", "HassTurnOff")


ACTIONS = (
    Action("turn on", "HassTurnOn", f"{SWITCHED} {PRESSED}"),
    Action("turn off", "HassTurnOff", SWITCHED),
    Action("open", "HassTurnOn", "cover valve"),
    Action("close", "HassTurnOff", "cover valve"),
    Action("lock", "HassTurnOn", "lock"),
    Action("unlock", "HassTurnOff", "lock"),
    Action("stop", "HassStopMoving", "cover valve"),
    Action("set", "HassLightSet", "light", "brightness", PERCENT),
    Action("set", "HassLightSet", "light", "temperature", KELVIN),
    Action("set", "HassLightSet", "light", "color"),
    Action("set", "HassFanSetSpeed", "fan", "percentage", PERCENT),
    Action("set", "HassSetPosition", "cover valve", "position", PERCENT),
    Action("set", "HassClimateSetTemperature", "climate", "temperature", DEGREES),
    Action("set", "HassClimateSetFanMode", "climate", "fan_mode"),
    Action("set", "HassHumidifierSetpoint", "humidifier", "humidity", PERCENT),
    Action("set", "HassHumidifierMode", "humidifier", "mode"),
    Action("set", "HassSetVolume", "media_player", "volume_level", PERCENT),
    Action("increase", "HassSetVolumeRelative", "media_player", "volume_step", PERCENT),
    Action("decrease", "HassSetVolumeRelative", "media_player", "volume_step", PERCENT),
    Action("pause", "HassMediaPause", "media_player"),
    Action("resume", "HassMediaUnpause", "media_player"),
    Action("next", "HassMediaNext", "media_player"),
    Action("previous", "HassMediaPrevious", "media_player"),
    Action("mute", "HassMediaPlayerMute", "media_player"),
    Action("unmute", "HassMediaPlayerUnmute", "media_player"),
    Action("play", "HassMediaSearchAndPlay", "media_player", "search_query"),
    Action("play", PLAY_MEDIA, "media_player", "search_query"),
    Action("start", "HassVacuumStart", "vacuum"),
    Action("dock", "HassVacuumReturnToBase", "vacuum"),
    Action("clean", "HassVacuumCleanArea", "vacuum", "area"),
    Action("start", "HassLawnMowerStartMowing", "lawn_mower"),
    Action("dock", "HassLawnMowerDock", "lawn_mower"),
    Action("add", "HassListAddItem", "todo", "item"),
    Action("complete", "HassListCompleteItem", "todo", "item"),
    Action("remove", "HassListRemoveItem", "todo", "item"),
    Action("set", "HassStartTimer", TIMERS.domain, DURATION),
    Action("increase", "HassIncreaseTimer", TIMERS.domain, DURATION),
    Action("decrease", "HassDecreaseTimer", TIMERS.domain, DURATION),
    Action("pause", "HassPauseTimer", TIMERS.domain),
    Action("resume", "HassUnpauseTimer", TIMERS.domain),
    Action("stop", "HassCancelTimer", TIMERS.domain),
    Action("stop", "HassCancelAllTimers", ALL_TIMERS.domain),
    Action("announce", "HassBroadcast", EVERYONE.domain, "message"),
)
KNOWN_INTENTS = {*(action.intent for action in ACTIONS), *READING, SCHEDULE} - {"calendar_get_events", "HassGetState"}
_TOOLS = TypeAdapter(tuple[Tool, ...])


def intent_of(tool_name: str) -> str:
    """Newer releases put the integration's name before the intent's, and bridges add words of their own."""
    parts = tool_name.split("__")
    if parts[-2:-1] == ["script"]:
        return "__".join(parts[-2:])
    found = HASS_INTENT.search(parts[-1])
    return found[0] if found else LATER_NAMES.get("__".join(parts[-2:]), parts[-1])


def is_for_a_house(tools: Sequence[Tool]) -> bool:
    names = (tool.function.name for tool in tools)
    return any(
        HASS_INTENT.fullmatch(intent_of(name)) or name.endswith(f"homeassistant__{CALL_ACTION}") for name in names
    )


def slots_of(function: Function) -> dict[str, Any]:
    slots = function.parameters.get("properties")
    return slots if isinstance(slots, dict) else {}


def actions_of(intent: str, domain: str | None = None) -> list[Action]:
    return [each for each in ACTIONS if each.intent == intent and domain in (None, *each.domains.split())]


class IntentTable:
    """What a request's tools can do to its house."""

    def __init__(self, house: House, tools: Sequence[Tool]) -> None:
        self.house = house
        self.functions = {tool.function.name: tool.function for tool in tools}
        self._by_intent = {intent_of(name): function for name, function in reversed(self.functions.items())}
        self._actions: dict[str, list[Action]] = {}
        for action in filter(self._is_offered, ACTIONS):
            for domain in action.domains.split():
                self._actions.setdefault(domain, []).append(action)
        others = (each for each in self.functions.values() if intent_of(each.name) not in KNOWN_INTENTS)
        self.runnable = tuple(map(_as_entity, others))  # scripts, and tools that we do not know
        self.entities = (*house.entities, *self.runnable)

    def function(self, intent: str) -> Function | None:
        return self._by_intent.get(intent)

    def actions(self, domain: str, verb: str | None = None) -> list[Action]:
        return [action for action in self._actions.get(domain, ()) if verb in (None, action.verb)]

    def level(self, domain: str) -> Action | None:
        """The action that sets what "more" and "less" change."""
        return next((action for action in self.actions(domain, "set") if action.unit or action.slot == DURATION), None)

    def description(self, entity: Entity) -> str:
        return ALIASES.sub("", self.functions[entity.tool].description) if entity.tool else ""

    @property
    def scheduler(self) -> tuple[Function, str] | None:
        """The tool that runs a command later, and its slot for the command. Older releases use a timer."""
        if function := self.function(SCHEDULE):
            return function, "command"
        timer = self.function("HassStartTimer")
        return (timer, "conversation_command") if timer and "conversation_command" in slots_of(timer) else None

    def _is_offered(self, action: Action) -> bool:
        function = self.function(SEARCH_MEDIA if action.intent == PLAY_MEDIA else action.intent)
        has_slot = function and (action.slot in (None, DURATION) or action.slot in slots_of(function))
        return bool(has_slot and self.function(action.intent))


def intent_table(house: House, tools: Sequence[Tool]) -> IntentTable:
    """Requests with the same house and tools get the same object, on which other caches are keyed."""
    return _table_of(house, _TOOLS.dump_json(tuple(tools)))


@functools.lru_cache(maxsize=4)
def _table_of(house: House, tools: bytes) -> IntentTable:
    return IntentTable(house, _TOOLS.validate_json(tools))


def _as_entity(function: Function) -> Entity:
    """A script's tool is named after its id. Its name and aliases are at the end of its description."""
    intent = intent_of(function.name)
    own = " ".join(intent.removeprefix("script__").replace("_", " ").split()) or function.name
    if not intent.startswith("script__"):
        return Entity((own,), OTHER_TOOL, tool=function.name)
    try:
        listed = ast.literal_eval(found[1]) if (found := ALIASES.search(function.description)) else []
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        listed = []
    aliases = [each.strip() for each in listed if isinstance(each, str) and each.strip() and each.isprintable()]
    names = {name.casefold(): name for name in reversed([*aliases, own])}
    return Entity(
        tuple(dict.fromkeys(names[name.casefold()] for name in (*aliases, own))), "script", tool=function.name
    )
