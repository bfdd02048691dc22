"""Recognises a tool call that a model writes as text, outside its dialect's markers."""

import itertools
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from edge.text.calls.markup import ARGUMENT_WORD, CALL_TAGS, CALL_WORD, LABELS, take_opening_tag, take_separators
from edge.text.calls.scanner import Incomplete, Scanner, Unquoted
from edge.text.calls.toolbox import Toolbox
from edge.text.schemas.shapes import Object

Place = Literal["answer", "line", "sentence"]  # what the text begins, or for the last, stands within
Status = Literal["text", "undecided", "begun", "whole", "broken"]

LEAD_INS = ("```", "`", "call:", "[", "print(", "functions.", "default_api.")
NAME_KEYS = ("name", "function", "tool", "tool_name", "function_name")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "params")
IDLE_KEYS = ("type", "id", "index")
MAX_LEAD_INS = 6
MAX_WRAPPERS = 4  # objects around a call
MARKUP_START = re.compile(r"[<\[]")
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
    text: str, toolbox: Toolbox, place: Place, is_final: bool, name_suffices: bool = True, are_tools_on: bool = True
) -> WrittenCall:
    """What the start of `text` is. With `name_suffices`, an answer that begins with a tool's name is a call."""
    reader = _Reader(Scanner(text, is_final), toolbox, place, name_suffices, are_tools_on)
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

    def __init__(
        self, scanner: Scanner, toolbox: Toolbox, place: Place, name_suffices: bool, are_tools_on: bool
    ) -> None:
        self._are_tools_on = are_tools_on
        self.scanner = scanner
        self.call = WrittenCall()
        self._tools = toolbox.spellings
        self._place = place
        self._name_suffices = name_suffices and place == "answer"
        self._is_fenced = False
        self._is_announced = False  # by a tag or `call:`, so that any name will do
        self._is_tagged = False  # by any tag that speaks of a call, so that an offered name begins one
        self._is_labelled = False  # by that or a label, so that markup may stand before the arguments
        self._is_foreign = False  # it has keys that calls do not have, so that only an offered name will do

    def read(self) -> None:
        scanner = self.scanner
        for _ in range(MAX_LEAD_INS):
            if scanner.sees("<function=") or not (self._tag_or_label() or self._lead_in()):
                break
            self._name_suffices = False
        if scanner.take("<function="):
            self._begin(scanner.until(">"))
            is_json = scanner.skip_space().sees("{")
            self.call.arguments = self._arguments() if is_json else read_tagged_parameters(scanner)
        elif scanner.sees("{"):
            self._envelope(depth=0)
        else:
            self._named()

    def _tag_or_label(self) -> bool:
        scanner = self.scanner
        tag = take_opening_tag(scanner, self._tools)
        if not (tag or (self._place != "sentence" and scanner.take(*LABELS))):
            return False
        self._is_announced |= tag in CALL_TAGS
        self._is_tagged |= bool(tag)
        self._is_labelled = True
        scanner.skip_space()
        return True

    def _lead_in(self) -> bool:
        scanner = self.scanner
        lead_in = scanner.take(*LEAD_INS)
        if lead_in == "```" and not scanner.sees(*self._tools):
            scanner.run(NAME)  # the language
        self._is_fenced |= lead_in.startswith("`")
        self._is_announced |= lead_in == "call:" and self._place != "sentence"
        if lead_in not in ("", "call:"):
            scanner.skip_space()
        return bool(lead_in)

    def _begin(self, name: str) -> None:
        self.call.status, self.call.name = "begun", name

    def _may_be_unknown(self) -> bool:
        """Whether a name that is not offered can still be an attempt at a call. Elsewhere it is likelier code."""
        return self._is_announced or (self._may_begin_unannounced() and not (self._is_fenced or self._is_labelled))

    def _may_begin_unannounced(self) -> bool:
        return self._place == "answer" and self._are_tools_on and not self._is_foreign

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
        if self._is_labelled and not take_separators(scanner) and is_known and is_code and self._is_tagged:
            self._begin(name)
            self.call.arguments_at = None  # what follows is in no form that the grammar knows
        else:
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
        labels = list(dict.fromkeys(key + mark for key in self._keys_of(name) for mark in ":="))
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

    def _envelope(self, depth: int) -> None:
        """A JSON object that has the tool's name and its arguments, as OpenAI's or Llama's has, or that wraps one."""
        scanner, call = self.scanner, self.call
        scanner.expect("{")
        name: str | None = None
        has_arguments = is_nested = False
        for index in itertools.count():
            if (has_arguments or is_nested) and scanner.is_final and not scanner.text[scanner.at :].strip():
                break  # small models lose the last brace
            if scanner.ends_with("}", is_first=not index):
                break
            key = scanner.key()
            names_tool = key in self._tools and not index and CODE_LIKE.search(key)
            if key in ARGUMENT_KEYS or names_tool or (name and not has_arguments and self._holds_arguments(key, name)):
                name, has_arguments = key if names_tool and key not in ARGUMENT_KEYS else name, True
                self._enclosed_arguments(name)
            elif name is None and scanner.skip_space().sees("{", "["):
                is_list = bool(scanner.sees("["))
                if self._wrapped_call(key, depth):
                    if is_list or call.arguments or call.arguments_at is not None:
                        return
                    name, is_nested = call.name, True  # its arguments may follow
                    continue
                self._is_foreign, value = True, scanner.value()
                if isinstance(value, dict) and ARGUMENT_WORD.search(key):
                    call.arguments, has_arguments = value, True
            elif name is None and key != "description":
                name = self._name_in(key)
            elif (
                has_arguments or is_nested or (key in IDLE_KEYS and not (key == "index" and key in self._keys_of(name)))
            ):
                scanner.value()
            elif name and self._needs_no_arguments(name) and key != "description":
                self._begin(name)  # the arguments stand beside the name
                call.arguments[key] = scanner.value()
            else:
                raise ValueError("it is other JSON")
        if name is None or not (has_arguments or is_nested or self._needs_no_arguments(name)):
            raise ValueError("it is other JSON")
        self._begin(name)

    def _wrapped_call(self, key: str, depth: int) -> bool:
        """Reads the key's value if it is a call, or a list that begins with one. The wrapper's rest is left."""
        scanner, start, was_foreign = self.scanner, self.scanner.at, self._is_foreign
        self._is_foreign |= not CALL_WORD.search(key)
        try:
            if depth < MAX_WRAPPERS:
                scanner.take("[")
                scanner.skip_space()
                self._envelope(depth + 1)
                return True
        except ValueError:
            if self.call.status == "begun":
                raise
        scanner.at, self.call.arguments, self._is_foreign = start, {}, was_foreign
        return False

    def _name_in(self, key: str) -> str | None:
        """Reads the key's value, and returns it if it is a tool's name."""
        value = self.scanner.value()
        if key in NAME_KEYS:
            if not isinstance(value, str) or not (value in self._tools or self._is_attempt(value)):
                raise ValueError("it names no tool")
            return value
        if isinstance(value, str) and value in self._tools and CALL_WORD.search(key):
            return value
        self._is_foreign |= key not in IDLE_KEYS
        return None

    def _holds_arguments(self, key: str, name: str) -> bool:
        return name in self._tools and bool(ARGUMENT_WORD.search(key)) and key not in self._keys_of(name)

    def _needs_no_arguments(self, name: str) -> bool:
        """Whether the name makes a call of its object, even without a key for the arguments."""
        return name in self._tools and bool(CODE_LIKE.search(name)) and not self._is_foreign

    def _keys_of(self, name: str | None) -> list[str]:
        shape = self._tools[name].shape if name in self._tools else ()
        return [key for form in shape if isinstance(form, Object) for key in form.properties]

    def _is_attempt(self, name: str) -> bool:
        is_plausible = self._may_be_unknown() or (self._may_begin_unannounced() and CODE_LIKE.search(name))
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
