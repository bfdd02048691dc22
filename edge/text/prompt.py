"""Messages to tokens, with the places at which old turns can be cut out."""

import copy
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edge.api.errors import RequestError
from edge.api.messages import Message, Tool
from edge.text.dialects.dialect import TemplateMessage
from edge.text.dialects.selection import dialect_of
from edge.text.template import ChatTemplate
from edge.text.tokenizer import Tokenizer
from edge.text.volatile import split_volatile

PRIVATE_CHARACTERS = range(0x10FFFD, 0xF0000, -1)
STAND_IN_TURN = (Message(role="user", content="Hello"), Message(role="assistant", content="Hello"))


@dataclass(frozen=True)
class Prompt:
    """Cutting the tokens from one turn's start to another's leaves the prompt without those turns.

    A turn starts at its user's first word, so all before the first is system text and tools, in any template.
    """

    tokens: list[int]
    turn_starts: list[int]
    turn_messages: list[int]  # the index of each turn's first message
    shared_length: int  # the tokens before the volatile lines, which stand just before the first turn
    in_reasoning: bool = False  # the template has opened the reasoning for the model
    unstable_length: int = 0  # the last tokens, which the template writes otherwise once the turn is over

    @property
    def stable_length(self) -> int:
        """How many of the tokens the next turn's prompt will repeat."""
        return len(self.tokens) - self.unstable_length


class PromptBuilder:
    def __init__(self, tokenizer: Tokenizer, template: str, volatile_lines: Sequence[str] = ()) -> None:
        self._volatile_lines = volatile_lines
        self.dialect = dialect_of(template)
        self._tokenizer = tokenizer
        self._template = ChatTemplate(template)
        self._has_system_role = self._probe_system_role()

    def build(self, messages: Sequence[Message], tools: Sequence[Tool] = (), think: bool = False) -> Prompt:
        shaped, offered = _template_messages(messages), [tool.model_dump() for tool in tools]
        guard, turn_mark = _unused_characters(json.dumps([shaped, offered], ensure_ascii=False))
        volatile = self._take_volatile_lines(shaped)
        shaped, offered, volatile = self._shielded([shaped, offered, volatile], guard)
        turn_messages = _turn_messages(shaped)
        unstable = self._unstable_ending(shaped[turn_messages[-1] + 1 :], think).replace(guard, "")
        for index in turn_messages:  # after any white space, which the template may trim
            content = shaped[index]["content"]
            shaped[index]["content"] = content.removesuffix(content.lstrip()) + turn_mark + content.lstrip()
        first = shaped[turn_messages[0]]
        if volatile:
            first["content"] = f"{turn_mark}{volatile}\n\n{first['content'].lstrip()}"
            shaped = [message for message in shaped if message["content"] or message["role"] != "system"]
        shaped, offered = self.dialect.reshape(shaped, offered)
        text = self._render(shaped if self._has_system_role else _system_in_first_turn(shaped), offered, think)
        tokens, starts = self._encode(text, guard, turn_mark)
        if len(starts) != len(turn_messages) + bool(volatile):
            raise RequestError("template", "the model's chat template leaves out or repeats a user message")
        in_reasoning = text.rstrip().endswith(self.dialect.reasoning.opening)
        unstable_length = len(tokens) - self._start_of_ending(tokens, len(unstable.encode()))
        return Prompt(tokens, starts[bool(volatile) :], turn_messages, starts[0], in_reasoning, unstable_length)

    def build_rolled(self, messages: Sequence[Message], tools: Sequence[Tool] = (), think: bool = False) -> Prompt:
        """For a history that has lost its first turns: the tokens that the roll left in the cache.

        A turn's first word may be another token straight after the system text than after an earlier turn.
        """
        first = _turn_messages(_template_messages(messages))[0]
        whole = self.build([*messages[:first], *STAND_IN_TURN, *messages[first:]], tools, think)
        start, stop = whole.turn_starts[:2]
        return Prompt(
            whole.tokens[:start] + whole.tokens[stop:],
            [turn_start - (stop - start) for turn_start in whole.turn_starts[1:]],
            [index - len(STAND_IN_TURN) for index in whole.turn_messages[1:]],
            whole.shared_length,
            whole.in_reasoning,
            whole.unstable_length,
        )

    def _unstable_ending(self, after_question: list[TemplateMessage], think: bool) -> str:
        """The end of the prompt that the next turn's will not repeat, such as an empty block of reasoning.

        Only the last turn is rendered, without tools, so this costs little however long the prompt is.
        """
        question, answer = (message.model_dump(include={"role", "content"}) for message in STAND_IN_TURN)
        turn = [question, *after_question]
        try:
            now, later = (
                self._render(self.dialect.reshape(copy.deepcopy(messages), [])[0], [], think)
                for messages in (turn, [*turn, answer, question])
            )
        except RequestError:  # the turn ends in a way that no answer can follow
            return ""
        return now[len(os.path.commonprefix([now, later])) :]  # noqa: RUF071

    def _start_of_ending(self, tokens: list[int], byte_count: int) -> int:
        """The index of the first token that has any of the last `byte_count` bytes."""
        index = len(tokens)
        while byte_count > 0 and index > 0:
            index -= 1
            byte_count -= len(self._tokenizer.piece(tokens[index]))
        return index

    def _take_volatile_lines(self, shaped: list[TemplateMessage]) -> str:
        """Removes them from the system text."""
        taken: list[str] = []
        for message in (message for message in shaped if message["role"] == "system"):
            message["content"], lines = split_volatile(message["content"], self._volatile_lines)
            taken += lines
        return "\n".join(taken)

    def _render(self, messages: list[TemplateMessage], tools: list[dict[str, Any]], think: bool) -> str:
        vocabulary = self._tokenizer.vocabulary
        bos, eos = (
            "" if index is None else vocabulary.tokens[index] for index in (vocabulary.bos_id, vocabulary.eos_id)
        )
        return self._template.render(
            messages=messages,
            tools=tools or None,
            add_generation_prompt=True,
            enable_thinking=think,
            bos_token=bos,
            eos_token=eos,
        )

    def _encode(self, text: str, guard: str, turn_mark: str) -> tuple[list[int], list[int]]:
        tokens: list[int] = []
        starts: list[int] = []
        for part in self._tokenizer.split_markup(text):
            pieces = part.split(turn_mark)
            ids = self._tokenizer.encode("".join(pieces), guard)
            # A token may span a turn's start; it goes with the turn. Counting bytes from the end is not upset by
            # the space that a tokenizer adds, or drops, after markup.
            offset, remaining, found = len(ids), 0, []
            for piece in reversed(pieces[1:]):
                remaining += len(piece.replace(guard, "").encode())
                while remaining > 0 and offset > 0:
                    offset -= 1
                    remaining -= len(self._tokenizer.piece(ids[offset]))
                found.append(len(tokens) + offset)
            starts += reversed(found)
            tokens += ids
        bos = self._tokenizer.vocabulary.bos_id
        if self._tokenizer.vocabulary.add_bos and bos is not None and tokens[:1] != [bos]:
            return [bos, *tokens], [start + 1 for start in starts]
        return tokens, starts

    def _shielded(self, value: Any, guard: str) -> Any:
        if isinstance(value, str):
            return self._tokenizer.shield(value, guard)
        if isinstance(value, dict):
            return {self._shielded(key, guard): self._shielded(item, guard) for key, item in value.items()}
        return [self._shielded(item, guard) for item in value] if isinstance(value, list | tuple) else value

    def _probe_system_role(self) -> bool:
        """Some templates refuse a system message, and some silently drop it."""
        probe = [{"role": "system", "content": "system-probe"}, {"role": "user", "content": "Hello"}]
        try:
            return "system-probe" in self._render(probe, [], think=False)
        except RequestError:
            return False


def _template_messages(messages: Sequence[Message]) -> list[TemplateMessage]:
    """One for each message. A tool result gets its function's name or, if its call is gone, becomes the user's."""
    shaped: list[TemplateMessage] = []
    unanswered: list[tuple[str | None, str]] = []
    for message in messages:
        entry: TemplateMessage = {"role": message.role, "content": message.content}
        if message.role != "tool":
            calls = message.tool_calls if message.role == "assistant" else ()
            unanswered = [(call.id, call.function.name) for call in calls]
            if calls:
                entry["tool_calls"] = [call.model_dump(exclude_none=True) for call in calls]
        elif unanswered:
            answered = next((call for call in unanswered if call[0] == message.tool_call_id), unanswered[0])
            unanswered.remove(answered)
            entry["name"] = message.name or answered[1]
        else:
            entry = {"role": "user", "content": f"Result of an earlier function call: {message.content}"}
        shaped.append(entry)
    return shaped


def _turn_messages(shaped: list[TemplateMessage]) -> list[int]:
    indices = [i for i, message in enumerate(shaped) if message["role"] == "user" and message["content"].strip()]
    if not indices:
        raise RequestError("invalid_request", "there is nothing to answer; send a user message with some text")
    return indices


def _system_in_first_turn(messages: list[TemplateMessage]) -> list[TemplateMessage]:
    system = [message["content"] for message in messages if message["role"] == "system"]
    rest = [message for message in messages if message["role"] != "system"]
    first = next(message for message in rest if message["role"] == "user")
    first["content"] = "\n\n".join([*system, first["content"]])
    return rest


def _unused_characters(text: str) -> tuple[str, str]:
    used = set(text)
    unused = (character for character in map(chr, PRIVATE_CHARACTERS) if character not in used)
    guard, turn_mark = next(unused, None), next(unused, None)
    if guard is None or turn_mark is None:
        raise RequestError("invalid_request", "the request uses every private-use character; remove some")
    return guard, turn_mark
