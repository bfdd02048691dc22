"""Where the model writes for itself: a reply in words, or calls in its own dialect."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from edge.api.answer import Answer
from edge.api.conversation import Conversation
from edge.api.messages import Function, Message, Tool
from edge.api.work import Generate, Reply, Strategy, Working
from edge.home.dialogue import Outcome, states_in
from edge.home.house import SPEAKER, Entity, State, without_entities
from edge.home.intents import KNOWN_INTENTS, OTHER_TOOL, READING, intent_of
from edge.home.language import FALLBACK, load_language
from edge.home.schemas import narrowed
from edge.home.situation import Situation
from edge.home.steps import Step

READINGS = "Live data from the home:\n{facts}\n\nAnswer from this data, in one sentence and in {language}: {said}"
EARLIER_TURNS = 3
NOTHING_DONE = "Reply in {language}. Never say that you have done something unless a tool's result shows it."
ATTRIBUTE_NAMES = {"temperature": "set to", "current_temperature": "measuring", "brightness_pct": "brightness in %"}
UNSHOWN_ATTRIBUTES = ("device_class", "unit_of_measurement", "brightness")


def talk(situation: Situation, about: Sequence[Entity] = ()) -> Strategy:
    """Words only, on a prompt without tools."""
    request, turn = situation.request, situation.turn
    if turn.rounds and all(each.states or each.items is not None for each in turn.outcomes):
        return (yield from _generate(Generate(request, _with_readings(situation, about), (), avoids_calls=True)))
    think = request.think and bool(turn.rounds)  # else it has just thought
    return (yield from _in_words_only(situation, spoken_conversation(situation), think))


def talk_unsure(situation: Situation) -> Strategy:
    """Without the list of entities, since a model that could not place a sentence makes up their states."""
    conversation = spoken_conversation(situation)
    messages = tuple(
        each.model_copy(update={"content": _without_house(each.content)}) if each.role == "system" else each
        for each in conversation.messages
    )
    return (yield from _in_words_only(situation, replace(conversation, messages=messages), think=False))


def think(situation: Situation) -> Working[str]:
    answer: Answer = yield Generate(situation.request, situation.conversation, (), only_reasoning=True)
    return answer.reasoning


def write_calls(
    situation: Situation, functions: Iterable[Function] | None = None, only: Collection[Entity] | None = None
) -> Strategy:
    """On the client's own prompt, with any of these tools or none. By default, all that it offers, on any entity."""
    tools = narrowed(list(situation.table.functions.values() if functions is None else functions), situation, only)
    return (yield from _generate(Generate(situation.request, situation.conversation, tools)))


def write_arguments(situation: Situation, step: Step) -> Strategy:
    function = situation.table.functions[str(step.entities[0].tool)]
    request = situation.request.model_copy(update={"tool_choice": "required", "think": False})
    return (yield from _generate(Generate(request, situation.conversation, (Tool(function=function),))))


def tools_for(steps: Sequence[Step], situation: Situation, is_done: bool) -> list[Function]:
    """What the model may go on with. No script runs that was not asked for, nor a tool of another integration."""
    table, asked = situation.table, [entity for step in steps for entity in step.entities if entity.tool]
    integrations = {_integration(each) for each in asked if each.domain == OTHER_TOOL}
    allowed = [each for each in table.runnable if each.domain == OTHER_TOOL and _integration(each) in integrations]
    barred = {each.tool for each in table.runnable if each not in allowed and (is_done or each not in asked)}
    own = {each.tool for each in table.runnable}
    return [
        function
        for name, function in table.functions.items()
        if intent_of(name) in READING or (name not in barred and (name in own or not is_done))
    ]


def spoken_conversation(situation: Situation) -> Conversation:
    first, *rest = messages = situation.conversation.messages
    if first.role == "system":
        rules = NOTHING_DONE.format(language=_language_name(situation) or "the user's language")
        messages = (
            first.model_copy(update={"content": f"{_without_tool_names(first.content, situation)}\n{rules}"}),
            *rest,
        )
    return replace(situation.conversation, messages=messages, tools=())


def _in_words_only(situation: Situation, conversation: Conversation, think: bool | None) -> Strategy:
    """The tools that read the house catch a call that is written as text."""
    request, tools = situation.request.model_copy(update={"think": think}), narrowed(_reading(situation), situation)
    return (yield from _generate(Generate(request, conversation, tools, avoids_calls=True)))


def _with_readings(situation: Situation, about: Sequence[Entity]) -> Conversation:
    """The question stands after what was read, in plain words. The list of entities and the room would mislead."""
    turn = situation.turn
    states = [state for entity, state in states_in([turn]).items() if entity in about or not about]
    lists = (_list_in_words(each) for each in turn.outcomes if each.items is not None)
    facts = "\n".join(filter(None, [_in_words(states or list(states_in([turn]).values())), *lists]))
    messages = [Message(role="system", content=_without_house(_without_tool_names(situation.system, situation)))]
    for earlier in situation.turns[-1 - EARLIER_TURNS : -1]:
        if earlier.said and earlier.reply:
            messages += Message(role="user", content=earlier.said), Message(role="assistant", content=earlier.reply)
    question = READINGS.format(facts=facts, language=_language_name(situation) or "my language", said=situation.said)
    return Conversation((*messages, Message(role="user", content=question)))


def _language_name(situation: Situation) -> str | None:
    """English is also what a household gets that has set no language, so a model is never held to it."""
    name = situation.language.words.name
    return None if name == load_language(FALLBACK).words.name else name


def _without_house(system: str) -> str:
    return "\n".join(line for line in without_entities(system).split("\n") if line and not SPEAKER.match(line))


def _without_tool_names(system: str, situation: Situation) -> str:
    """A model that is told to call a tool, and has none, says its name."""
    names = [name for name in situation.table.functions if intent_of(name) in KNOWN_INTENTS]
    return "\n".join(line for line in system.split("\n") if not any(name in line for name in names))


def _in_words(states: Sequence[State]) -> str:
    """Entities in the same state share a line."""
    names: dict[str, list[str]] = {}
    for each_state in states:
        entity, state, attributes = each_state.entity, each_state.plain, each_state.attributes
        shown = {
            key: each for key, each in attributes.items() if key not in UNSHOWN_ATTRIBUTES and each not in ("", "null")
        }
        details = [f"{ATTRIBUTE_NAMES.get(key, key.replace('_', ' '))} {each}" for key, each in shown.items()]
        mode = f"in the mode {state}" if entity.domain == "climate" else state
        text = ", ".join([f"{mode} {attributes.get('unit_of_measurement', '')}".strip(), *details])
        is_placed = entity.area and entity.area.lower() not in entity.name.lower()
        names.setdefault(text, []).append(f"{entity.name} ({entity.area})" if is_placed else entity.name)
    ordered = sorted(names, key=lambda text: text == "off")
    return "\n".join(f"{', '.join(names[text])} {'is' if len(names[text]) == 1 else 'are'} {text}." for text in ordered)


def _list_in_words(read: Outcome) -> str:
    name = read.call.arguments.get("todo_list", "The list")
    return f"{name} has these items: {', '.join(read.items)}." if read.items else f"{name} is empty."


def _generate(work: Generate) -> Strategy:
    answer: Answer = yield work
    return Reply(calls=tuple(call.function for call in answer.tool_calls))


def _reading(situation: Situation) -> list[Function]:
    return [each for each in situation.table.functions.values() if intent_of(each.name) in READING]


def _integration(tool: Entity) -> str:
    return str(tool.tool).rpartition("__")[0]
