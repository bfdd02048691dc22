"""Puts a client's messages into an order and a shape that chat templates accept."""

import itertools
from collections.abc import Sequence
from typing import Any

from edge.api.errors import RequestError
from edge.api.messages import Message, ToolCall
from edge.text.escapes import unescaped

TemplateMessage = dict[str, Any]  # a message in the shape that a template reads
REASONING_KEYS = ("reasoning", "reasoning_content", "thinking")  # each template reads one of them
SPEAKERS = ("system", "user", "assistant")
PICTURES_KEY = "pictures"  # of a message that has some, until they are marked in its text
FILLER = "..."  # for a turn that a template demands, and that nobody took
NO_RESULT = "No result was given."


def template_messages(messages: Sequence[Message]) -> list[TemplateMessage]:
    """Each has the `index` of its message. Results come straight after their calls, in the calls' order."""
    shaped: list[TemplateMessage] = []
    placed: set[int] = set()
    last_user = max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)
    for index, message in enumerate(messages):
        if index in placed:
            continue
        entry: TemplateMessage = {"role": message.role, "content": message.content, "index": index}
        if message.role == "tool":
            entry |= {"role": "user", "content": f"Result of an earlier function call: {_result_text(message)}"}
        shaped.append(_with_pictures(entry, message))
        if message.role == "assistant" and message.tool_calls:
            entry["tool_calls"] = [call.model_dump(exclude_none=True) for call in message.tool_calls]
            if message.reasoning and index > last_user:  # models are trained with it only within the running turn
                entry |= dict.fromkeys(REASONING_KEYS, message.reasoning)
            results = results_of(message.tool_calls, messages, index + 1)
            placed |= set(results.values())
            for place, call in enumerate(message.tool_calls[: max(results, default=-1) + 1]):
                content = _result_text(messages[results[place]]) if place in results else NO_RESULT
                result = {"role": "tool", "content": content, "name": call.function.name, "index": index}
                shaped.append(_with_pictures(result, messages[results[place]]) if place in results else result)
    if not any(map(_opens_turn, shaped)) and (count := leading_system_count(shaped)):
        if shaped[count:] and shaped[count]["role"] == "user":
            del shaped[count]  # it is empty
        shaped[count - 1]["role"] = "user"  # the system text is all that there is to answer
    return shaped


def _with_pictures(entry: TemplateMessage, message: Message) -> TemplateMessage:
    """A result's follow its text, which is rewritten."""
    if message.images:
        end = {"at": len(entry["content"])} if message.role == "tool" else {}
        entry[PICTURES_KEY] = [picture.model_copy(update=end) if end else picture for picture in message.images]
    return entry


def _result_text(message: Message) -> str:
    return unescaped(message.content) + message.afterword


def _opens_turn(message: TemplateMessage) -> bool:
    return message["role"] == "user" and bool(message["content"].strip() or PICTURES_KEY in message)


def with_instruction(messages: Sequence[Message], instruction: str) -> Sequence[Message]:
    """Adds it to the last question, so that all before that is reused."""
    askers = [at for role in ("system", "user") for at, each in enumerate(messages) if each.role == role]
    askers = [at for at in askers if messages[at].content.strip() or messages[at].images]
    if not (instruction and askers):
        return messages
    at = askers[-1]
    asked = messages[at].model_copy(update={"content": f"{messages[at].content}\n\n{instruction}"})
    return [*messages[:at], asked, *messages[at + 1 :]]


def results_of(calls: Sequence[ToolCall], messages: Sequence[Message], start: int) -> dict[int, int]:
    """From a call's place to its result's index: matched by id, else by the function's name, else in order."""
    waiting: list[int] = []
    for index in range(start, len(messages)):
        if messages[index].role in ("user", "assistant"):
            break
        waiting += [index] if messages[index].role == "tool" else []
    results: dict[int, int] = {}
    for of_calls, of_results in (
        ([call.id for call in calls], {index: messages[index].tool_call_id for index in waiting}),
        ([call.function.name for call in calls], {index: messages[index].name for index in waiting}),
        (["any"] * len(calls), dict.fromkeys(waiting, "any")),
    ):
        unanswered: dict[str | None, list[int]] = {}
        for place in reversed(range(len(calls))):
            if of_calls[place] and place not in results:
                unanswered.setdefault(of_calls[place], []).append(place)
        taken = set(results.values())
        for index in waiting:
            if index not in taken and (places := unanswered.get(of_results[index])):
                results[places.pop()] = index
    return results


def leading_system_count(messages: Sequence[TemplateMessage]) -> int:
    return next((at for at, message in enumerate(messages) if message["role"] != "system"), len(messages))


def turn_openers(messages: list[TemplateMessage]) -> list[TemplateMessage]:
    openers = list(filter(_opens_turn, messages))
    if not openers:
        raise RequestError("invalid_request", "there is nothing to answer; send a user message with some text")
    return openers


def merge_neighbours(messages: list[TemplateMessage], roles: Sequence[str] = SPEAKERS) -> list[TemplateMessage]:
    """Joins the messages of one role that follow each other."""
    merged: list[TemplateMessage] = []
    for role, run in itertools.groupby(messages, lambda message: message["role"]):
        neighbours = list(run)
        merged += [_joined(neighbours)] if role in roles else neighbours
    return merged


def system_as_user(messages: list[TemplateMessage], start: int) -> list[TemplateMessage]:
    """From `start` on, system text stays in its place but is the user's, as part of the user's next message if any."""
    shaped, follows_system = messages[:start], False
    for message in messages[start:]:
        entry = message | {"role": "user"} if message["role"] == "system" else message
        shaped.append(_joined([shaped.pop(), entry]) if follows_system and entry["role"] == "user" else entry)
        follows_system = message["role"] == "system"
    return shaped


def _joined(messages: list[TemplateMessage]) -> TemplateMessage:
    joined = messages[-1] | {"content": "\n\n".join(message["content"] for message in messages if message["content"])}
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    return joined | {"tool_calls": calls} if calls else joined


def with_user_first(messages: list[TemplateMessage]) -> list[TemplateMessage]:
    first = leading_system_count(messages)
    filler = [{"role": "user", "content": FILLER}] if messages[first]["role"] != "user" else []
    return [*messages[:first], *filler, *messages[first:]]


def alternating(messages: list[TemplateMessage]) -> list[TemplateMessage]:
    """The user speaks first, and the assistant has said something before the user speaks again."""
    shaped: list[TemplateMessage] = []
    for message in merge_neighbours(with_user_first(messages)):
        previous = shaped[-1] if shaped else {}
        if message["role"] == "user" and (previous.get("role") == "tool" or "tool_calls" in previous):
            shaped.append({"role": "assistant", "content": FILLER})
        is_empty = not message["content"] and message["role"] != "tool" and "tool_calls" not in message
        shaped.append(message | {"content": FILLER} if is_empty else message)
    return shaped
