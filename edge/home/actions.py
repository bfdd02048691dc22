"""What Home Assistant's intents do to each domain, and the verb by which the model is asked about it.

The verbs are the labels that the model chooses from. They are never compared with what the user says.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edge.api.messages import Function, Tool
from edge.home.house import intent_of

SWITCHED = "light switch fan input_boolean climate humidifier water_heater siren remote automation group"
PRESSED = "scene script button input_button"

# Verbs, intent, domains, and the slot that takes the value. For a verb and a name, the first row that fits wins.
INTENTS = (
    ("turn on", "HassTurnOn", f"{SWITCHED} {PRESSED} media_player valve", None),
    ("turn off", "HassTurnOff", f"{SWITCHED} media_player valve", None),
    ("open, turn on", "HassTurnOn", "cover valve", None),
    ("close", "HassTurnOff", "cover valve", None),
    ("lock", "HassTurnOn", "lock", None),
    ("unlock", "HassTurnOff", "lock", None),
    ("set, turn on", "HassLightSet", "light", "brightness"),
    ("set", "HassLightSet", "light", "temperature"),
    ("set, turn on", "HassLightSet", "light", "color"),
    ("set, turn on, start", "HassFanSetSpeed", "fan", "percentage"),
    ("set, open, close", "HassSetPosition", "cover valve", "position"),
    ("set, turn on", "HassClimateSetTemperature", "climate", "temperature"),
    ("set", "HassClimateSetFanMode", "climate", "fan_mode"),
    ("set", "HassHumidifierSetpoint", "humidifier", "humidity"),
    ("set", "HassHumidifierMode", "humidifier", "mode"),
    ("set", "HassSetVolume", "media_player", "volume_level"),
    ("set", "HassSetVolumeRelative", "media_player", "volume_step"),
    ("pause, stop", "HassMediaPause", "media_player", None),
    ("resume, unpause, play, start", "HassMediaUnpause", "media_player", None),
    ("play", "HassMediaSearchAndPlay", "media_player", "search_query"),
    ("skip", "HassMediaNext", "media_player", None),
    ("rewind", "HassMediaPrevious", "media_player", None),
    ("mute", "HassMediaPlayerMute", "media_player", None),
    ("unmute", "HassMediaPlayerUnmute", "media_player", None),
    ("start, turn on", "HassVacuumStart", "vacuum", None),
    ("return, stop, turn off", "HassVacuumReturnToBase", "vacuum", None),
    ("start, turn on", "HassLawnMowerStartMowing", "lawn_mower", None),
    ("return, stop, turn off", "HassLawnMowerDock", "lawn_mower", None),
    ("stop", "HassStopMoving", "cover", None),
    ("start", "HassTurnOn", f"{SWITCHED} {PRESSED} valve", None),
    ("stop", "HassTurnOff", f"{SWITCHED} valve", None),
    ("turn off", "HassTurnOff", "cover", None),
    ("add", "HassListAddItem", "todo", "item"),
    ("complete", "HassListCompleteItem", "todo", "item"),
    ("remove", "HassListRemoveItem", "todo", "item"),
)
VERBS = tuple(dict.fromkeys(verb for verbs, *_ in INTENTS for verb in verbs.split(", ")))
PERCENT = (0, 100)
# Home Assistant's Ollama client strips the limits from its schemas, and with them some of the types.
NUMERIC_SLOTS: dict[tuple[str, str], tuple[float, float]] = {
    ("HassLightSet", "brightness"): PERCENT,
    ("HassLightSet", "temperature"): (1000, 12_000),
    ("HassFanSetSpeed", "percentage"): PERCENT,
    ("HassSetPosition", "position"): PERCENT,
    ("HassClimateSetTemperature", "temperature"): (-100, 500),
    ("HassHumidifierSetpoint", "humidity"): PERCENT,
    ("HassSetVolume", "volume_level"): PERCENT,
}

LIVE_CONTEXT = "GetLiveContext"
READING_INTENTS = (LIVE_CONTEXT, "GetDateTime", "HassTimerStatus", "todo_get_items", "calendar_get_events")
# The model writes these calls itself, once it has chosen the verb.
TOPICS = {
    "timer": (
        *("HassStartTimer", "HassCancelTimer", "HassIncreaseTimer", "HassDecreaseTimer"),
        *("HassPauseTimer", "HassUnpauseTimer"),
    ),
    # Apart, since it is the only timer tool of a device without timers, and any request for one would end in it.
    "cancel": ("HassCancelTimer", "HassCancelAllTimers"),
    "later": ("schedule_command",),
    "announce": ("HassBroadcast", "assist_satellite_broadcast"),
    "clean": ("HassVacuumCleanArea",),
}
CHECK, DEPENDS, TALK, DO_NOT, REMARK = "check", "depends", "talk", "do not", "already"
QUIET_VERBS = (CHECK, DEPENDS, TALK, DO_NOT, REMARK, *TOPICS)  # none of these switches anything by itself


@dataclass(frozen=True, eq=False)
class Action:
    verbs: tuple[str, ...]
    function: Function
    domains: tuple[str, ...]
    slot: str | None

    @property
    def intent(self) -> str:
        return intent_of(self.function.name)

    @property
    def about(self) -> str:
        """Holds the word for what it sets, such as "speed" or "brightness"."""
        return f"{self.intent} {self.slot}".lower()


def is_intent(tool_name: str, intents: Sequence[str]) -> bool:
    """An integration's own tool is `todo_get_items` in one release and `todo__get_items` in another."""
    return intent_of(tool_name) in intents or "_".join(tool_name.split("__")[-2:]) in intents


def slots_of(function: Function) -> dict[str, Any]:
    slots = function.parameters.get("properties")
    return slots if isinstance(slots, dict) else {}


class Toolbox:
    """A request's tools, sorted by what they are for."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self.functions = [tool.function for tool in tools]
        self.actions = [
            Action(tuple(verbs.split(", ")), function, tuple(domains.split()), slot)
            for verbs, intent, domains, slot in INTENTS
            for function in self.named(intent)
            if {"name", slot or "name"} <= slots_of(function).keys()
        ]
        self.reading = self.named(*READING_INTENTS)
        self.topics = {verb: self.named(*intents) for verb, intents in TOPICS.items()}
        known = {each.name for group in (self.reading, *self.topics.values()) for each in group}
        known |= {action.function.name for action in self.actions}
        self.others = [function for function in self.functions if function.name not in known]  # scripts, for one

    def named(self, *intents: str) -> list[Function]:
        return [function for function in self.functions if is_intent(function.name, intents)]

    def domains_of(self, function: Function) -> set[str]:
        return {domain for action in self.actions if action.function is function for domain in action.domains}
