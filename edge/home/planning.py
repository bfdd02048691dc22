"""Turns steps into calls. What needs a present value, the time or a search first gets a call that reads it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from edge.api.messages import FunctionCall
from edge.api.work import Reply
from edge.home.dialogue import Outcome, states_in
from edge.home.house import Entity, State
from edge.home.intents import (
    CLOCK,
    DATE_TIME,
    DEGREES,
    LIST_ITEMS,
    LIVE_CONTEXT,
    PLAY_MEDIA,
    SEARCH_MEDIA,
    TIMER_STATUS,
    TIMERS,
    Action,
    slots_of,
)
from edge.home.language import fold, trigrams
from edge.home.reach import number_in, steps_of
from edge.home.situation import Situation
from edge.home.steps import CHECK, QUOTED, Step, action_of, calls_of, player_of, split_duration

DAY = 86_400
USUAL_CHANGE = {"percent": 20, "degrees": 2}  # for "a bit"
CELSIUS, FAHRENHEIT = (7, 35), (45, 95)  # Home Assistant's usual limits
MOST_READ_BY_NAME = 3
SWITCHED_OVER = ("light", "switch", "fan", "cover")
VERB_FROM_STATE = {"on": "turn off", "off": "turn on", "open": "close", "closed": "open"}
LEVEL_ATTRIBUTES = {"position": "current_position"}  # where it is not named like the slot


class Unready(Exception):
    """A step cannot be done yet, or at all. The reply says so, or reads what is missing."""

    def __init__(self, text: str = "", calls: Sequence[FunctionCall] = ()) -> None:
        self.reply = Reply(text, tuple(calls))


def settled(steps: Sequence[Step], situation: Situation) -> list[Step]:
    """With sums done, times turned into delays and media found. Raises Unready: half of a request is never done."""
    done: list[Step] = []
    reads: list[FunctionCall] = []
    for step in steps:
        try:
            done += _settled(step, situation)
        except Unready as unready:
            if not unready.reply.calls:
                raise
            reads += [call for call in unready.reply.calls if call not in reads]
    if reads:
        raise Unready(calls=reads)
    return done


def check_range(step: Step, situation: Situation) -> None:
    """Raises Unready."""
    action, phrases = action_of(step, situation.table), situation.language.phrases
    if action and (unit := action.unit) and step.value is not None:
        is_whole = isinstance(step.value, int) or unit is DEGREES
        if isinstance(step.value, str) or not is_whole or not unit.low <= step.value <= unit.high:
            low, high = (f"{limit}{unit.symbol}" for limit in (unit.low, unit.high))
            raise Unready(phrases.out_of_range.format(name=situation.wording.name(step.entities), low=low, high=high))


def calls_for(steps: Sequence[Step], situation: Situation) -> tuple[FunctionCall, ...]:
    """Of settled steps. Raises Unready."""
    calls: list[FunctionCall] = []
    for step in steps:
        if step.verb == CHECK:
            made = reading_calls(step.entities, situation)
        else:
            made = _scheduled(step, situation) if step.delay else calls_of(step, situation.table)
        if not made:
            raise Unready(situation.language.phrases.cannot)
        calls += [call for call in made if call not in calls]
    return tuple(calls)


def reading_calls(entities: Sequence[Entity], situation: Situation) -> list[FunctionCall]:
    """With no entities, the whole house. A filter keeps the result short."""
    table, calls = situation.table, []
    for entity in entities:
        intent = {CLOCK.domain: DATE_TIME, TIMERS.domain: TIMER_STATUS, "todo": LIST_ITEMS}.get(entity.domain)
        if intent and (function := table.function(intent)):
            calls.append(
                FunctionCall(name=function.name, arguments={"todo_list": entity.name} if intent == LIST_ITEMS else {})
            )
            entities = [each for each in entities if each != entity]
    if (calls and not entities) or not (live := table.function(LIVE_CONTEXT)) or {CLOCK, TIMERS} & set(entities):
        return calls
    slots = slots_of(live)
    if "name" in slots and 0 < len(entities) <= MOST_READ_BY_NAME:
        names = dict.fromkeys(each.name for each in entities)
        return [*calls, *(FunctionCall(name=live.name, arguments={"name": name}) for name in names)]
    shared: dict[str, set[str | None]] = {
        "domain": {each.domain for each in entities},
        "area": {each.area for each in entities},
    }
    filters = {
        slot: found.pop() for slot, found in shared.items() if slot in slots and len(found) == 1 and None not in found
    }
    return [*calls, FunctionCall(name=live.name, arguments=filters)]


def other_state(entity: Entity, situation: Situation) -> Step | None:
    """The step that switches it over, unless that opens a way in. Raises Unready, to read its state."""
    if entity.domain not in SWITCHED_OVER:
        return None
    _read(reading_calls([entity], situation), situation)
    state = states_in([situation.turn]).get(entity)
    step = Step(VERB_FROM_STATE.get(state.state if state else "", ""), (entity,))
    return step if action_of(step, situation.table) and not situation.ways_in.opens(step) else None


def _settled(step: Step, situation: Situation) -> list[Step]:
    table = situation.table
    if step.clock:
        step = replace(step, clock=None, delay=_seconds_until(step.clock, situation))
    action = action_of(step, table)
    if step.verb in ("increase", "decrease") and not action and (level := table.level(step.domain)):
        states = states_in([situation.turn])
        if not states.keys() >= set(step.entities):
            _read(reading_calls(step.entities, situation), situation)
        return [_summed(replace(step, entities=(each,)), level, states.get(each), situation) for each in step.entities]
    check_range(step, situation)
    if action and action.intent == PLAY_MEDIA and not step.delay:
        return [replace(step, more=_media(step, situation))]
    return [step]


def _read(calls: Sequence[FunctionCall], situation: Situation) -> list[Outcome]:
    """The results of these calls in this turn. Raises Unready for those that have not been made."""
    if missing := situation.turn.unmade(calls):
        raise Unready(calls=missing)
    return [outcome for outcome in situation.turn.outcomes if outcome.call in calls]


def _summed(step: Step, level: Action, state: State | None, situation: Situation) -> Step:
    assert level.unit
    if (present := _level_of(state, level)) is None and (present := _last_set(step, level, situation)) is None:
        raise Unready(situation.language.phrases.no_reading.format(name=situation.wording.name(step.entities)))
    amount = float(USUAL_CHANGE[level.unit.word] if step.value is None else step.value)
    low, high = level.unit.low, level.unit.high
    if level.unit is DEGREES:
        low, high = CELSIUS if present < FAHRENHEIT[0] else FAHRENHEIT
    elif step.value is None and level.slot in ("brightness", "percentage") and present:
        low = max(1, int(present / 2))  # "a bit less" does not switch it off
    total = max(min(low, present), min(max(high, present), present + (amount if step.verb == "increase" else -amount)))
    value = number_in(round(total, 1 if level.unit is DEGREES else 0))
    return replace(step, verb="set", slot=level.slot, value=value)


def _last_set(step: Step, level: Action, situation: Situation) -> float | None:
    """For a device that reports no level: the one that this conversation last gave it."""
    done = (each.call for turn in situation.turns for each in turn.acts if each.is_success)
    own = [each for call in done for each in steps_of(call, situation.table) if each.entities == step.entities]
    value = own[-1].value if own and own[-1].slot == level.slot else None
    return value if isinstance(value, int | float) else None


def _level_of(state: State | None, level: Action) -> float | None:
    if not state or not level.slot:
        return None
    if state.state in ("off", "closed") and level.slot in ("brightness", "percentage", "position"):
        return 0
    value = number_in(state.attributes.get(LEVEL_ATTRIBUTES.get(level.slot, level.slot), ""))
    if isinstance(value, str) or not 0 <= value < 1000:
        return None
    return value * {"brightness": 100 / 255, "volume_level": 100}.get(level.slot, 1)


def _seconds_until(clock: str, situation: Situation) -> int:
    def seconds(time: str) -> int:
        return sum(int(part) * size for part, size in zip(time.split(":"), (3600, 60, 1), strict=False))

    try:
        (outcome,) = _read(reading_calls([CLOCK], situation), situation)[-1:]
        return (seconds(clock) - seconds(outcome.field("time"))) % DAY or DAY
    except (ValueError, AttributeError):
        raise Unready(situation.language.phrases.when) from None


def _media(step: Step, situation: Situation) -> tuple[tuple[str, Any], ...]:
    """Of the results that can be played, the one with that very title, or else the first."""
    search = situation.table.function(SEARCH_MEDIA)
    assert search
    arguments = {"search_query": step.value, **player_of(step, situation.house)}
    outcome = _read([FunctionCall(name=search.name, arguments=arguments)], situation)[-1]
    if outcome.is_error:
        raise Unready(situation.language.phrases.failed_for.format(name=situation.wording.name(step.entities)))
    keys, results = ("media_content_id", "media_content_type"), outcome.field("results")
    playable = [
        each
        for each in (results if isinstance(results, list) else ())
        if isinstance(each, dict) and each.get("can_play", True) and all(isinstance(each.get(key), str) for key in keys)
    ]
    if not playable:
        raise Unready(situation.language.phrases.no_media.format(value=step.value))
    wanted = trigrams(fold(str(step.value)))
    best = max(playable, key=lambda each: trigrams(fold(str(each.get("title")))) == wanted)
    return tuple((key, best[key]) for key in keys)


def _scheduled(step: Step, situation: Situation) -> list[FunctionCall]:
    """In our own words, which we read back with no model when Home Assistant hands them to us."""
    if not (scheduler := situation.table.scheduler):
        return []
    function, slot = scheduler
    calls = []
    for each in step.singly():
        command = str(each.value) if each.verb == QUOTED else situation.wording.command(replace(each, delay=0))
        if situation.ways_in.opens(each) and (situation.always_confirms or not situation.matcher.match(command)):
            return []  # it would come back to a question that nobody hears
        calls.append(FunctionCall(name=function.name, arguments={slot: command, **split_duration(step.delay)}))
    return calls
