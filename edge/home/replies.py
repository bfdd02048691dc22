"""Says what happened, from the calls' results and Home Assistant's own response texts."""

import datetime
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import home_assistant_intents
from jinja2 import Template, Undefined
from jinja2.sandbox import SandboxedEnvironment

from edge.home.dialogue import Outcome, states_in
from edge.home.house import Entity, State
from edge.home.intents import CLOCK, DATE_TIME, PLAY_MEDIA, SCHEDULE, TIMER_STATUS, TIMERS
from edge.home.language import FALLBACK, Language
from edge.home.matcher import Match
from edge.home.reach import given, number_in, reach_of, slug, steps_of
from edge.home.situation import Situation

MOST_STATES, MOST_ITEMS = 4, 20
RESTING_STATES = ("off", "closed", "locked", "idle", "unavailable")
PLAIN_DOMAINS = ("light", "switch", "fan", "cover", "lock", "valve", "sensor", "binary_sensor", "input_boolean")
STATE_LISTS = ("lock_states", "cover_states", "on_off_states")
SENTENCE_ENDS = ".!?。\uff01"


class _Unspeakable(Undefined):
    __str__ = Undefined._fail_with_undefined_error


@dataclass(frozen=True)
class _TemplateState:
    """An entity's state as Home Assistant's templates read it."""

    name: str
    domain: str
    state: str
    attributes: Mapping[str, Any]

    @classmethod
    def of(cls, state: State) -> "_TemplateState":
        attributes = {key: number_in(value) for key, value in state.attributes.items() if value not in ("", "null")}
        return cls(state.entity.name, state.entity.domain, state.state, attributes)

    @property
    def entity_id(self) -> str:
        return f"{self.domain}.{slug(self.name)}"

    @property
    def state_with_unit(self) -> str:
        return f"{self.state} {self.attributes.get('unit_of_measurement', '')}".strip()


def report(outcomes: Sequence[Outcome], situation: Situation) -> str | None:
    """Of calls that act. None if a result has a form that we do not know, or more to say than that it worked."""
    phrases = situation.language.phrases
    if not all(each.is_error or (each.is_success and not each.field("result")) for each in outcomes):
        return None
    failed = [name for each in outcomes for name in _failed_names(each, situation)]
    if not failed and not any(each.is_error for each in outcomes):
        sentences = dict.fromkeys(_success(each, situation) for each in outcomes)
        return " ".join(each if each[-1] in SENTENCE_ENDS else f"{each}." for each in sentences)
    has_worked = any(each.is_success and (each.names("success") or not each.names("failed")) for each in outcomes)
    names = ", ".join(dict.fromkeys(failed))
    return (phrases.partly if has_worked else phrases.failed_for).format(name=names) if names else phrases.failed


def answer_to(match: Match, situation: Situation) -> str | None:
    """Of a plain question, once the house has been read. None where the model must word it."""
    result, turn, entities = match.result, situation.turn, match.step.entities
    slots: dict[str, Any] = {name: (each.text or str(each.value)).strip() for name, each in result.entities.items()}
    if entities in ((CLOCK,), (TIMERS,)):
        outcome = turn.last(DATE_TIME if entities == (CLOCK,) else TIMER_STATUS)
        slots |= _clock_slots(outcome) if entities == (CLOCK,) else _speech_slots(outcome)
        return _render(match.language, result.intent.name, result.response or "default", slots)
    wanted = {name: each.value for name, each in result.entities.items()}
    known = states_in([turn])
    states = [
        known[each]
        for each in entities
        if each in known and wanted.get("device_class") in (None, known[each].attributes.get("device_class"))
    ]
    matched = [each for each in states if wanted.get("state") in (None, each.state)]
    unmatched = [each for each in states if each not in matched]
    if all(each.state in ("unknown", "unavailable") for each in states):
        return None
    return _render(match.language, result.intent.name, result.response or "default", slots, matched, unmatched)


def states_of(entities: Sequence[Entity], situation: Situation) -> str | None:
    """A sentence for each, or of many for those that are on or open. None where that would not do."""
    language, known = situation.language, states_in([situation.turn])
    states = [known[entity] for entity in entities if entity in known]
    if len(states) > MOST_STATES:
        states = [state for state in states if state.state not in RESTING_STATES]
    if not 0 < len(states) <= MOST_STATES or any(state.entity.domain not in PLAIN_DOMAINS for state in states):
        return None
    own = {value: said for name in STATE_LISTS for said, value in reversed(language.spoken(name).items())}
    sentences = []
    for state in states:
        text = _render(
            language, "HassGetState", "one", {"name": state.entity.name}, [state._replace(state=state.plain)]
        )
        if not text:
            return None
        head, _, last = text.rstrip(SENTENCE_ENDS).rpartition(" ")  # some templates leave the state in English
        sentences.append(f"{head} {own.get(last, last) if language.code != FALLBACK else last}.".strip())
    return " ".join(sentences)


def items_of(situation: Situation) -> str | None:
    """Of short lists, if they are all that was read. A small model would leave some out, or deny one."""
    lists = [(each.call.arguments.get("todo_list"), each.items or []) for each in situation.turn.outcomes]
    if not all(name and 0 < len(items) <= MOST_ITEMS for name, items in lists):
        return None
    return " ".join(f"{name}: {', '.join(items)}." for name, items in lists)


def _failed_names(outcome: Outcome, situation: Situation) -> list[str]:
    if not outcome.is_error:
        return outcome.names("failed")
    entities = [entity for step in steps_of(outcome.call, situation.table) for entity in step.entities]
    return [situation.wording.name(list(dict.fromkeys(entities)))] if entities else []


def _success(outcome: Outcome, situation: Situation) -> str:
    language, intent, arguments = situation.language, outcome.intent, given(outcome.call)
    entities: list[Entity] = reach_of(outcome.call, situation.table).entities
    slots = {key: str(value[0] if isinstance(value, list) else value) for key, value in arguments.items()}
    domain = entities[0].domain if entities else None
    if script := next((each for each in situation.table.runnable if each.tool == outcome.call.name), None):
        intent, domain, slots = "HassTurnOn", "script", {"name": script.name}
    elif intent == SCHEDULE:
        intent, slots["conversation_command"] = "HassStartTimer", slots.pop("command", "")
    elif intent == PLAY_MEDIA:
        intent, slots = "HassMediaSearchAndPlay", {"media": "found"}
    if speech := outcome.field("speech"):
        said = (
            speech.get("plain", {}).get("speech")
            if isinstance(speech, dict) and isinstance(speech.get("plain"), dict)
            else None
        )
        if isinstance(said, str) and said.strip():
            return said.strip()
    key = _response_key(language, intent, domain, frozenset(slots) - ({"domain"} if "name" in slots else set()))
    states = [State(each, "", {}) for each in entities]
    return _render(language, intent, key, slots | _speech_slots(outcome), states) or language.phrases.done


@functools.lru_cache(maxsize=256)
def _response_key(language: Language, intent: str, domain: str | None, slots: frozenset[str]) -> str:
    """That of the language's sentences which are most like the call."""
    known = language.sentences.intents.get(intent)
    combinations = _intent_info().get(intent, {}).get("slot_combinations", {})

    def distance(data: Any) -> tuple[bool, int]:
        domains = data.slots.get("domain") or data.requires_context.get("domain") or domain
        own = combinations.get((data.metadata or {}).get("slot_combination"), {})
        is_other = domain not in (domains if isinstance(domains, list) else [domains])
        return is_other, len({*own.get("slots", ()), *["area"] * bool(own.get("context_area"))} ^ slots)

    best = min(known.data, key=distance, default=None) if known else None
    return "" if best is None or distance(best)[0] else best.response or "default"


@functools.cache
def _intent_info() -> dict[str, Any]:
    return home_assistant_intents.get_intent_info() or {}


def _speech_slots(outcome: Outcome | None) -> dict[str, Any]:
    slots = outcome.field("speech_slots") if outcome else None
    return slots if isinstance(slots, dict) else {}


def _clock_slots(outcome: Outcome | None) -> dict[str, Any]:
    try:
        now = datetime.datetime.fromisoformat(f"{outcome.field('date')}T{outcome.field('time')}" if outcome else "")
    except ValueError:
        return {}
    return {"date": now.date(), "time": now.time()}


def _render(
    language: Language,
    intent: str,
    key: str,
    slots: Mapping[str, Any],
    matched: Sequence[State] = (),
    unmatched: Sequence[State] = (),
) -> str | None:
    if not (source := language.response(intent, key)):
        return None
    query = {"matched": [*map(_TemplateState.of, matched)], "unmatched": [*map(_TemplateState.of, unmatched)]}
    states = {each.entity_id: each for each in (*query["matched"], *query["unmatched"])}
    try:
        text = _template(source).render(
            slots=slots,
            query=query,
            state=next(iter(states.values()), None),
            state_attr=lambda entity_id, name: states[entity_id].attributes.get(name),
        )
    except Exception:  # a template may want anything of Home Assistant's
        return None
    words = text.split()
    return " ".join(words) if words and "None" not in words else None


@functools.lru_cache(maxsize=256)
def _template(source: str) -> Template:
    return SandboxedEnvironment(undefined=_Unspeakable).from_string(source)
