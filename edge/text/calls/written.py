"""Recognises a tool call that a model writes as text, outside its dialect's markers."""

import itertools
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from edge.text.calls.scanner import Incomplete, Scanner, Unquoted
from edge.text.calls.toolbox import Toolbox
from edge.text.schemas.shapes import Object

Place = Literal["answer", "line", "sentence"]  # what the text begins, or for the last, stands within
Status = Literal["text", "undecided", "begun", "whole", "broken"]

CALL_TAGS = ("tool_call", "tool_calls", "function_call", "functioncall", "tools", "tool_code", "start_function_call")
LEAD_INS = (*(f"<{tag}>" for tag in CALL_TAGS), '{"tool_calls":', "[", "print(", "functions.", "default_api.")
NAME_KEYS = ("name", "function", "tool", "tool_name", "function_name")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "params")
IDLE_KEYS = ("type", "id")
MAX_LEAD_INS = 4
POSSIBLE_START = re.compile(r"[`<\[{]|(?<![\w.-])\w")
NAME = re.compile(r"[\w.-]*")
LINE = re.compile(r"[^\n]*")
BLANKS = re.compile(r" *")
CODE_LIKE = re.compile(r"\w_\w|[a-z][A-Z]")  # not a word of ordinary prose


@dataclass
class WrittenCall:
    status: Status = "undecided"
    name: str = ""
    arguments_at: int | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    end: int = 0


def read_written_call(
    text: str, toolbox: Toolbox, place: Place, is_final: bool, name_suffices: bool = True
) -> WrittenCall:
    """What the start of `text` is. With `name_suffices`, an answer that begins with a tool's name is a call."""
    reader = _Reader(Scanner(text, is_final), toolbox, place, name_suffices)
    call = reader.call
    try:
        reader.read()
        call.status, call.end = "whole", reader.scanner.at
    except Incomplete:
        pass
    except ValueError:
        call.status = "broken" if call.status == "begun" else "text"
    return call


def read_tagged_parameters(scanner: Scanner) -> dict[str, Any]:
    """`<parameter=KEY>VALUE</parameter>` blocks, and the closing `</function>`."""
    arguments = {}
    while scanner.skip_space().expect("</function>", "<parameter=") != "</function>":
        key = scanner.until(">")
        arguments[key] = Unquoted(scanner.until("</parameter>").removeprefix("\n").removesuffix("\n"))
    return arguments


class _Reader:
    """Once the status is `begun`, the text is a call or an error, and never spoken."""

    def __init__(self, scanner: Scanner, toolbox: Toolbox, place: Place, name_suffices: bool) -> None:
        self.scanner = scanner
        self.call = WrittenCall()
        self._tools = toolbox.spellings
        self._place = place
        self._name_suffices = name_suffices and place == "answer"
        self._is_fenced = False
        self._is_announced = False  # by a tag or `call:`, so that any name will do

    def read(self) -> None:
        scanner = self.scanner
        for _ in range(MAX_LEAD_INS):
            if not (lead_in := scanner.take("```", "`", "call:", *LEAD_INS)):
                break
            if lead_in == "```" and not scanner.sees(*self._tools):
                scanner.run(NAME)  # the language
            self._is_fenced |= lead_in[0] == "`"
            self._is_announced |= lead_in[0] == "<" or (lead_in == "call:" and self._place != "sentence")
            self._name_suffices = False
            if lead_in != "call:":
                scanner.skip_space()
        if scanner.take("<function="):
            self._begin(scanner.until(">"))
            is_json = scanner.skip_space().sees("{")
            self.call.arguments = self._arguments() if is_json else read_tagged_parameters(scanner)
        elif scanner.sees("{"):
            self._envelope(is_nested=False)
        else:
            self._named()

    def _begin(self, name: str) -> None:
        self.call.status, self.call.name = "begun", name

    def _may_be_unknown(self) -> bool:
        """Whether a name that is not offered can still be an attempt at a call. Elsewhere it is likelier code."""
        return self._is_announced or (self._place == "answer" and not self._is_fenced)

    def _arguments(self) -> dict[str, Any]:
        self.call.arguments_at = self.scanner.at
        return self.scanner.skip_space().members()

    def _named(self) -> None:
        """`NAME(key=value)`, `NAME{key: value}` or `NAME key: value`."""
        scanner = self.scanner
        rest = scanner.text[scanner.at :]
        if self._name_suffices and rest in self._tools and CODE_LIKE.search(rest):
            self._begin(rest)
            self.call.arguments_at = len(scanner.text)
        if not self._may_be_unknown() and not scanner.sees(*self._tools):
            raise ValueError("it is no tool's name")
        name = scanner.run(NAME)
        is_known, is_code = name in self._tools, bool(CODE_LIKE.search(name))
        if not is_known and not (name and self._may_be_unknown() and (is_code or self._is_announced)):
            raise ValueError("it is no tool's name")
        if is_known and is_code and self._name_suffices:
            self._begin(name)
        self.call.arguments_at = scanner.at
        if is_code:
            scanner.run(BLANKS)
        if not scanner.sees("(", "{"):
            self._line_of_arguments(name)
            return
        stands_alone = is_known and self._place != "sentence"
        if not (stands_alone and is_code):
            ahead = Scanner(scanner.text, scanner.is_final, scanner.at + 1).skip_space()
            if not (stands_alone and ahead.sees(")", "}", '"', "'")):
                ahead.key()
        self._begin(name)
        self.call.arguments = scanner.members()

    def _line_of_arguments(self, name: str) -> None:
        if name not in self._tools or not CODE_LIKE.search(name):
            raise ValueError("it is a word")
        keys = [key for form in self._tools[name].shape if isinstance(form, Object) for key in form.properties]
        labels = list(dict.fromkeys(key + mark for key in keys for mark in ":="))
        if self.scanner.sees(*labels):
            self._begin(name)
        if self.call.status != "begun":
            raise ValueError("the name is only mentioned")
        splitter = f"(?:^|,? )({'|'.join(map(re.escape, labels)) or '(?!)'})"
        unnamed, *pieces = re.split(splitter, self.scanner.run(LINE).strip())
        if unnamed:
            raise ValueError("its values have no names")
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        self.call.arguments = {label[:-1]: Unquoted(value.strip().strip("\"'")) for label, value in pairs}

    def _envelope(self, is_nested: bool) -> None:
        """A JSON object that has the tool's name and its arguments, as OpenAI's or Llama's has."""
        scanner, call = self.scanner, self.call
        scanner.expect("{")
        name, has_arguments = None, False
        for index in itertools.count():
            if has_arguments and scanner.is_final and not scanner.text[scanner.at :].strip():
                break  # small models lose the last brace
            if scanner.ends_with("}", is_first=not index):
                break
            key = scanner.key()
            if key in ARGUMENT_KEYS or (key in self._tools and not index and CODE_LIKE.search(key)):
                name, has_arguments = name if key in ARGUMENT_KEYS else key, True
                self._enclosed_arguments(name)
            elif key == "function" and not is_nested and scanner.skip_space().sees("{"):
                self._envelope(is_nested=True)
                name, has_arguments = call.name, True
            elif key in NAME_KEYS and name is None:
                name = scanner.value()
                if not isinstance(name, str) or not (name in self._tools or self._is_attempt(name)):
                    raise ValueError("it names no tool")
            elif key in IDLE_KEYS or has_arguments:
                if key not in IDLE_KEYS and name is None:
                    raise ValueError("it is other JSON")
                scanner.value()
            elif name in self._tools and CODE_LIKE.search(name) and key != "description":
                self._begin(name)  # the arguments stand beside the name
                call.arguments[key] = scanner.value()
            else:
                raise ValueError("it is other JSON")
        if name is None or not (has_arguments or (name in self._tools and CODE_LIKE.search(name))):
            raise ValueError("it is other JSON")
        self._begin(name)

    def _is_attempt(self, name: str) -> bool:
        is_plausible = self._may_be_unknown() or (self._place == "answer" and CODE_LIKE.search(name))
        return bool(is_plausible and name and NAME.fullmatch(name))

    def _enclosed_arguments(self, name: str | None) -> None:
        scanner = self.scanner
        if name is not None:
            self._begin(name)
            self.call.arguments_at = scanner.at
        arguments = scanner.members() if scanner.skip_space().sees("(") else scanner.value()
        if isinstance(arguments, str):
            arguments = Scanner(arguments or "{}").value()
        if arguments and not isinstance(arguments, dict):
            raise ValueError("its arguments are no object")
        self.call.arguments = arguments or {}
