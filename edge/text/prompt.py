"""Messages to tokens, with the places at which old turns can be cut out."""

import functools
import itertools
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from edge.api.errors import RequestError
from edge.api.messages import Message, Tool
from edge.text import history
from edge.text.dialects.dialect import TemplateTool
from edge.text.dialects.selection import dialect_of
from edge.text.history import TemplateMessage
from edge.text.picture_marks import PictureMarks, as_parts
from edge.text.template import ChatTemplate, strftime_now
from edge.text.tokenizer import Tokenizer
from edge.text.volatile import VolatileLines
from edge.vision.sight import Sight
from edge.vision.spans import FIRST_PICTURE_ID, Span, View, without_tokens

PRIVATE_CHARACTERS = range(0x10FFFD, 0xF0000, -1)
DATE_POINTER, DATE_LINE = "given below", "Today's date: {}"
STAND_IN_TURN = (Message(role="user", content="Hello"), Message(role="assistant", content="Hello"))

Reshape = Callable[[list[TemplateMessage]], list[TemplateMessage]]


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
    spans: tuple[Span, ...] = ()  # of its pictures

    @property
    def stable_length(self) -> int:
        """How many of the tokens the next turn's prompt will repeat."""
        return len(self.tokens) - self.unstable_length

    def continued(self, tokens: list[int]) -> "Prompt":
        """With the first tokens of the answer."""
        return replace(self, tokens=self.tokens + tokens, unstable_length=self.unstable_length + len(tokens))

    def shortened(self, count: int) -> "Prompt":
        """Without the last of the tokens with which it was continued."""
        return replace(
            self, tokens=self.tokens[: len(self.tokens) - count], unstable_length=self.unstable_length - count
        )


class PromptBuilder:
    def __init__(
        self, tokenizer: Tokenizer, template: str, volatile_lines: Sequence[str] = (), sight: Sight | None = None
    ) -> None:
        self._volatile_lines = VolatileLines(volatile_lines)
        self.dialect = dialect_of(template)
        self._tokenizer = tokenizer
        self._template = ChatTemplate(template)
        self._sight = sight
        self._wants_parts = False
        if not self._shows("user"):  # SmolVLM's first template renders nothing but lists
            self._wants_parts = True
            self._wants_parts = self._shows("user")
        self._takes_pictures = bool(sight) and self._shows_pictures()
        self._has_system_role = self._shows("system", "user", "assistant", "user")
        self._wants_alternation = not (self._shows("user", "user") and self._shows("assistant", "user"))
        self._has_late_system = not self._wants_alternation and self._shows("user", "assistant", "system", "user")

    def build(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        think: bool = False,
        examples: Sequence[Message] = (),
    ) -> Prompt:
        """`examples` are turns that follow the system text, and are shared and pinned with it."""
        shaped, offered = history.template_messages(messages), [tool.model_dump() for tool in tools if tool.is_listed]
        shown = [message | {"index": -1} for message in history.template_messages(examples)]
        all_text = json.dumps([shaped, offered, shown], ensure_ascii=False, default=lambda picture: "")
        guard, turn_mark, picture_mark = _unused_characters(all_text)
        marks = PictureMarks.put_into(shaped, picture_mark, self._sight)
        shaped, volatile = self._without_volatile_lines(shaped, is_followed=bool(offered or shown))
        shaped, offered, volatile, shown = self._shielded([shaped, offered, volatile, shown], guard)
        openers = history.turn_openers(shaped)
        for opener in openers:  # after any white space, which the template may trim
            content = opener["content"]
            opener["content"] = content.removesuffix(content.lstrip()) + turn_mark + content.lstrip()
        if volatile:
            openers[0]["content"] = openers[0]["content"].lstrip()
        count = history.leading_system_count(shaped)
        shaped[count:count] = shown
        reshape = functools.partial(marks.for_template, turn_mark=turn_mark) if marks and self._takes_pictures else None
        text, dates = self._render_without_date(shaped, offered, think, guard, reshape)
        text, views = marks.expanded(marks.from_template(text, turn_mark)) if marks else (text, [])
        if moved := "\n".join([*(DATE_LINE.format(date) for date in dates), *volatile]):
            text = text.replace(turn_mark, f"{turn_mark}{moved}\n\n{turn_mark}", 1)
        tokens, starts, spans = self._encode(text.split(picture_mark), views, guard, turn_mark)
        if len(starts) != len(openers) + bool(moved):
            raise RequestError("template", "the model's chat template leaves out or repeats a user message")
        last_turn = [message for message in shaped if message["index"] > openers[-1]["index"]]
        unstable = self._unstable_ending(last_turn, think).replace(guard, "")
        return Prompt(
            tokens,
            turn_starts=starts[bool(moved) :],
            turn_messages=[opener["index"] for opener in openers],
            shared_length=starts[0],
            in_reasoning=text.rstrip().endswith(self.dialect.reasoning.opening),
            unstable_length=len(tokens) - self._start_of_ending(tokens, len(unstable.encode())),
            spans=spans,
        )

    def build_rolled(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        think: bool = False,
        examples: Sequence[Message] = (),
    ) -> Prompt:
        """For a history that has lost its first turns: the tokens that the roll left in the cache.

        A turn's first word may be another token straight after the system text than after an earlier turn.
        """
        first = history.turn_openers(history.template_messages(messages))[0]["index"]
        whole = self.build([*messages[:first], *STAND_IN_TURN, *messages[first:]], tools, think, examples)
        start, stop = whole.turn_starts[:2]
        return Prompt(
            whole.tokens[:start] + whole.tokens[stop:],
            [turn_start - (stop - start) for turn_start in whole.turn_starts[1:]],
            [index - len(STAND_IN_TURN) for index in whole.turn_messages[1:]],
            whole.shared_length,
            whole.in_reasoning,
            whole.unstable_length,
            without_tokens(whole.spans, start, stop),
        )

    def with_answer_start(self, prompt: Prompt, text: str) -> Prompt:
        """For an answer that continues `text`. A last space is left to the model, whose tokens begin with theirs."""
        opening, closing = self.dialect.reasoning
        tokens = self._tokenizer.encode(closing) if prompt.in_reasoning else []
        tokens += self._tokenizer.encode_plain(text.rstrip(" "), is_continuation=True)
        return replace(prompt.continued(tokens), in_reasoning=text.rfind(opening) > text.rfind(closing))

    def build_raw(self, text: str) -> Prompt:
        """The client has applied a template itself, so its markup is markup. All but the first token is one turn."""
        tokens, vocabulary = self._tokenizer.encode(text), self._tokenizer.vocabulary
        if vocabulary.add_bos and vocabulary.bos_id is not None and tokens[:1] != [vocabulary.bos_id]:
            tokens.insert(0, vocabulary.bos_id)
        return Prompt(tokens, turn_starts=[1], turn_messages=[0], shared_length=1)

    def _unstable_ending(self, after_question: list[TemplateMessage], think: bool) -> str:
        """The end of the prompt that the next turn's will not repeat, such as an empty block of reasoning.

        Only the last turn is rendered, without tools, so this costs little however long the prompt is.
        """
        question, answer = (message.model_dump(include={"role", "content"}) for message in STAND_IN_TURN)
        turn = [question, *after_question]
        try:
            now, later = (self._render(messages, [], think) for messages in (turn, [*turn, answer, question]))
        except RequestError:  # the turn ends in a way that no answer can follow
            return ""
        return now[len(os.path.commonprefix([now, later])) :]  # noqa: RUF071

    def _start_of_ending(self, tokens: list[int], byte_count: int) -> int:
        """The index of the first token that has any of the last `byte_count` bytes."""
        index = len(tokens)
        while byte_count > 0 and index > 0 and tokens[index - 1] < FIRST_PICTURE_ID:
            index -= 1
            byte_count -= len(self._tokenizer.piece(tokens[index]))
        return index

    def _without_volatile_lines(
        self, shaped: list[TemplateMessage], is_followed: bool
    ) -> tuple[list[TemplateMessage], list[str]]:
        """Takes them out of the opening system text. A later system message comes after the shared prefix anyway."""
        count = history.leading_system_count(shaped)
        if not count:
            return shaped, []
        (system,) = history.merge_neighbours(shaped[:count])
        text, lines = self._volatile_lines.split(system["content"], is_followed)
        return [system | {"content": text}] * bool(text or not lines) + shaped[count:], lines

    def _render_without_date(
        self,
        messages: list[TemplateMessage],
        tools: list[TemplateTool],
        think: bool,
        guard: str,
        reshape: Reshape | None,
    ) -> tuple[str, list[str]]:
        """Takes out any date that the template prints, since it would change the shared prefix at midnight."""
        dates: list[str] = []

        def marked_date(form: str) -> str:
            dates.append(strftime_now(form))
            return dates[-1] + guard

        text = self._render(messages, tools, think, reshape, strftime_now=marked_date)
        shown = [date for date in dict.fromkeys(dates) if date and date + guard in text]
        for date in shown:
            text = text.replace(date + guard, DATE_POINTER)
        return text, shown

    def _render(
        self,
        messages: list[TemplateMessage],
        tools: list[TemplateTool],
        think: bool,
        reshape: Reshape | None = None,
        **more: Any,
    ) -> str:
        if not (self._has_system_role and self._has_late_system):
            messages = history.system_as_user(messages, start=history.leading_system_count(messages))
        messages, tools = self.dialect.reshape(messages, tools, think)
        if not self._has_system_role:
            messages = history.system_as_user(messages, start=0)
        if self._wants_alternation:
            messages = history.alternating(messages)
        return self.dialect.amend(self._run_template(reshape(messages) if reshape else messages, tools, think, **more))

    def _run_template(
        self, messages: list[TemplateMessage], tools: list[TemplateTool], think: bool, **more: Any
    ) -> str:
        vocabulary = self._tokenizer.vocabulary
        bos, eos = (
            "" if index is None else vocabulary.tokens[index] for index in (vocabulary.bos_id, vocabulary.eos_id)
        )
        if self._wants_parts:
            messages = [
                each | {"content": as_parts(each["content"])} if isinstance(each["content"], str) else each
                for each in messages
            ]
        return self._template.render(
            messages=messages,
            tools=tools or None,
            xml_tools=tools or None,  # SmolLM3's name for them
            add_generation_prompt=True,
            enable_thinking=think,
            thinking=think,  # Granite 3's
            bos_token=bos,
            eos_token=eos,
            **more,
        )

    def _encode(
        self, texts: list[str], views: list[View], guard: str, turn_mark: str
    ) -> tuple[list[int], list[int], tuple[Span, ...]]:
        """The tokens, the turns' starts and the spans. A view stands between each two texts."""
        tokens, starts = self._encode_text(texts[0], guard, turn_mark)
        bos, spans = self._tokenizer.vocabulary.bos_id, []
        if self._tokenizer.vocabulary.add_bos and bos is not None and tokens[:1] != [bos]:
            tokens, starts = [bos, *tokens], [start + 1 for start in starts]
        for view, text in zip(views, texts[1:], strict=True):
            spans.append(Span(len(tokens), view))
            ids, found = self._encode_text(text, guard, turn_mark)
            starts += (spans[-1].stop + start for start in found)
            tokens += view.ids() + ids
        return tokens, starts, tuple(spans)

    def _encode_text(self, text: str, guard: str, turn_mark: str) -> tuple[list[int], list[int]]:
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
        return tokens, starts

    def _shielded(self, value: Any, guard: str) -> Any:
        if isinstance(value, str):
            return self._tokenizer.shield(value, guard)
        if isinstance(value, dict):
            return {self._shielded(key, guard): self._shielded(item, guard) for key, item in value.items()}
        return [self._shielded(item, guard) for item in value] if isinstance(value, list | tuple) else value

    def _shows(self, *roles: str) -> bool:
        """Whether the template renders messages of these roles in order. Some refuse, drop or move one."""
        probes = [{"role": role, "content": f"probe-{index}"} for index, role in enumerate(roles)]
        try:
            text = self._run_template(probes, [], think=False)
        except RequestError:
            return False
        places = [text.find(probe["content"]) for probe in probes]
        return places[0] >= 0 and places == sorted(places)

    def _shows_pictures(self) -> bool:
        """Whether the template writes the family's markup for a picture. If not, we do."""
        try:
            text = self._run_template(
                [{"role": "user", "content": [{"type": "image"}, *as_parts("probe")]}], [], think=False
            )
        except RequestError:
            return False
        return self._sight is not None and text.count(self._sight.template_markup) == 1


def _unused_characters(text: str) -> list[str]:
    used = set(text)
    unused = (character for character in map(chr, PRIVATE_CHARACTERS) if character not in used)
    if len(found := list(itertools.islice(unused, 3))) < 3:
        raise RequestError("invalid_request", "the request uses every private-use character; remove some")
    return found
