"""Reads values as JSON, Python or Gemma write them, from text that may still be arriving. Nothing is evaluated."""

import json
import re
from typing import Any

MAX_DEPTH = 32
GEMMA_QUOTE = '<|"|>'
VERBATIM_QUOTES = (GEMMA_QUOTE, "<escape>")  # the second is FunctionGemma's
WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
SPACE = re.compile(r"\s*")
BARE_KEY = re.compile(r"[\w.-]*")
BARE_VALUE = re.compile(r"[^,()\[\]{}\n]*")
NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
INSIDE_QUOTES = {quote: re.compile(rf"(?:[^{quote}\\]|\\.?)*+", re.DOTALL) for quote in "\"'"}
ESCAPE = re.compile(r"\\(u[0-9A-Fa-f]{4}|.)", re.DOTALL)
ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "/": "/", "\\": "\\", '"': '"', "'": "'"}


class Incomplete(Exception):
    """More text must arrive before this can be decided."""


class Unquoted(str):
    """A value written without quotes or type, so that only its schema can say whether `21` is a string."""


class Scanner:
    """Its methods raise ValueError for text that is not what they read."""

    def __init__(self, text: str, is_final: bool = True, at: int = 0) -> None:
        self.text = text
        self.at = at
        self.is_final = is_final

    def sees(self, *literals: str) -> str:
        """The first of them that comes next, or the empty string."""
        for literal in literals:
            ahead = self.text[self.at : self.at + len(literal)]
            if ahead == literal:
                return literal
            if not self.is_final and literal.startswith(ahead):
                raise Incomplete
        return ""

    def take(self, *literals: str) -> str:
        found = self.sees(*literals)
        self.at += len(found)
        return found

    def expect(self, *literals: str) -> str:
        if not (found := self.take(*literals)):
            raise ValueError(f"{literals[0]} is missing")
        return found

    def run(self, characters: re.Pattern[str]) -> str:
        """The longest run, perhaps empty, that the pattern matches."""
        match = characters.match(self.text, self.at)
        assert match
        if match.end() == len(self.text) and not self.is_final:
            raise Incomplete
        self.at = match.end()
        return match[0]

    def skip_space(self) -> "Scanner":
        self.run(SPACE)
        return self

    def until(self, closing: str) -> str:
        end = self.text.find(closing, self.at)
        if end < 0:
            raise ValueError(f"{closing} is missing") if self.is_final else Incomplete
        inside, self.at = self.text[self.at : end], end + len(closing)
        return inside

    def before(self, opening: str) -> str:
        text = self.until(opening)
        self.at -= len(opening)
        return text

    def value(self, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError("it is nested too deep")
        if self.skip_space().sees("{"):
            return self.members(depth + 1)
        if opening := self.take("[", "("):
            items: list[Any] = []
            while not self.ends_with("]" if opening == "[" else ")", is_first=not items):
                items.append(self.value(depth + 1))
            return items
        if (string := self._string()) is not None:
            return string
        if not (word := self.run(BARE_VALUE).strip()):
            raise ValueError("a value is missing")
        return WORDS[word] if word in WORDS else json.loads(word) if NUMBER.fullmatch(word) else word

    def members(self, depth: int = 0) -> dict[str, Any]:
        """`{key: value, ...}` or `(key=value, ...)`."""
        closing = "}" if self.expect("{", "(") == "{" else ")"
        members: dict[str, Any] = {}
        while not self.ends_with(closing, is_first=not members):
            key = self.key()
            members[key] = self.value(depth)
        return members

    def key(self) -> str:
        """Takes the colon or equals sign after it too."""
        key = self._string()
        if key is None and not (key := self.run(BARE_KEY)):
            raise ValueError("a key is missing")
        self.skip_space().expect(":", "=")
        return key

    def ends_with(self, closing: str, is_first: bool) -> bool:
        """Takes the closing bracket, or else the comma before the next item."""
        if not is_first and not self.skip_space().sees(closing):
            self.expect(",")
        return bool(self.skip_space().take(closing))

    def _string(self) -> str | None:
        if quote := self.take(*VERBATIM_QUOTES):
            return self.until(quote)
        if not (quote := self.take(*INSIDE_QUOTES)):
            return None
        inside = ESCAPE.sub(_unescaped, self.run(INSIDE_QUOTES[quote]))
        self.expect(quote)
        return inside.encode("utf-16", "surrogatepass").decode("utf-16")  # joins the halves of a character


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else ESCAPED.get(escape[1], escape[0])
