"""What a call would open, now or later. A call of which that cannot be told counts as an opening itself."""

from dataclasses import replace

from edge.api.messages import FunctionCall
from edge.home.guard.ways_in import GUARDED_DOMAINS
from edge.home.intents import CALL_ACTION, KNOWN_INTENTS, READING, SCHEDULE, actions_of, intent_of
from edge.home.reach import UNLISTED, given, has_only_known_slots, reach_of, seconds_in, steps_of
from edge.home.situation import Situation
from edge.home.steps import QUOTED, RUN, Step

# The administrator's tool takes ids, which the list of entities lacks, so only the action's name tells what it does.
HARMLESS_ACTIONS = ("lock.lock", "cover.close_cover", "cover.stop_cover", "valve.close_valve", "valve.stop_valve")
HARMLESS_DOMAINS = frozenset((
    "calendar", "climate", "fan", "humidifier", "lawn_mower", "light", "media_player", "notify",
    "persistent_notification", "switch", "todo", "tts", "vacuum", "water_heater", "weather",
))  # fmt: skip


def described(call: FunctionCall, situation: Situation) -> list[Step]:
    """The steps that a question about the call would name."""
    if (command := _later_command(call)) is not None:
        return _later(command, call, situation)
    steps = steps_of(call, situation.table)
    if steps and (steps[0].domain in UNLISTED or steps[0].verb == RUN):
        return steps
    if not steps or not has_only_known_slots(call) or not _is_bounded(call, situation):
        return [Step.as_written(call)]
    reach, ways_in = reach_of(call, situation.table), situation.ways_in
    is_exact = reach.is_exact or not any(map(ways_in.opens, steps))
    return steps if is_exact else list(filter(ways_in.opens, steps))


def openings(call: FunctionCall, situation: Situation) -> list[Step]:
    intent, table, ways_in = intent_of(call.name), situation.table, situation.ways_in
    if (command := _later_command(call)) is not None:
        return [step for step in _later(command, call, situation) if not step.entities or ways_in.opens(step)]
    if intent == CALL_ACTION:
        return [] if _is_harmless_action(call, situation) else [Step.as_written(call)]
    if intent in READING:
        return []
    steps = steps_of(call, table)
    opening = list(filter(ways_in.opens, steps))
    if intent.startswith("Hass") or intent in KNOWN_INTENTS:
        explained = {entity for step in steps for entity in step.entities if not entity.tool}
        is_for_entities = not any(action.domains[0].isupper() for action in actions_of(intent))
        unexplained = [each for each in reach_of(call, table).entities if each not in explained]
        if is_for_entities and (not _is_bounded(call, situation) or any(map(ways_in.includes, unexplained))):
            return [Step.as_written(call)]
    return [Step.as_written(call)] if opening and not has_only_known_slots(call) else opening


def _is_bounded(call: FunctionCall, situation: Situation) -> bool:
    """Whether it can open nothing that the list of entities lacks."""
    intent, reach = intent_of(call.name), reach_of(call, situation.table)
    if reach.is_certain or not intent.startswith("Hass"):
        return True
    if situation.ways_in.guarded:
        return False
    opened = {"HassTurnOn": {"cover", "valve"}, "HassTurnOff": {"lock"}, "HassStopMoving": set()}
    domains = opened.get(intent, GUARDED_DOMAINS)
    return not (domains if reach.domains is None else domains & reach.domains)


def _later_command(call: FunctionCall) -> str | None:
    intent = intent_of(call.name)
    command = given(call).get("command" if intent == SCHEDULE else "conversation_command")
    return str(command) if command is not None and (intent == SCHEDULE or intent.startswith("Hass")) else None


def _later(command: str, call: FunctionCall, situation: Situation) -> list[Step]:
    """Home Assistant hands the text to an agent as if the user had said it, so every reading of it counts."""
    delay = seconds_in(given(call))
    if delay <= 0:
        return [Step.as_written(call)]
    own = [step for wording in situation.wordings if (step := wording.read_command(command))]
    readings = dict.fromkeys([*own, *(match.step for match in situation.matcher.readings(command))])
    steps = [replace(each, more=(), delay=delay + each.delay) for step in readings for each in step.singly()]
    if steps and all(step.entities for step in steps):
        return list(dict.fromkeys(steps))
    return [Step(QUOTED, value=command, delay=delay)]


def _is_harmless_action(call: FunctionCall, situation: Situation) -> bool:
    action = str(call.arguments.get("action")).strip().lower()
    domain, _, name = action.partition(".")
    is_plain = domain in HARMLESS_DOMAINS and name.isidentifier() and not situation.ways_in.guarded
    return is_plain or action in HARMLESS_ACTIONS
