"""Writes llguidance's Lark syntax."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from edge.text.schemas.limits import Deadline

JSON_OPTIONS = {"whitespace_flexible": False, "lenient": True}  # what `lenient` passes over is checked afterwards
TRACKED_MEMBERS = 64  # a parametric rule has this many bits


class Members(NamedTuple):
    """The grammars of an object's key-value pairs."""

    required: tuple[str, ...]
    optional: tuple[str, ...]
    unnamed: tuple[str, ...]  # only after the required ones, or a model that cannot see the schema never gets to those
    keeps_required_order: bool


class Lark:
    """Collects a grammar's rules. Each method returns a name; equal bodies share one, which keeps grammars small."""

    def __init__(self, markup_id: Callable[[str], int | None], deadline: Deadline) -> None:
        self.markup_id = markup_id
        self._deadline = deadline
        self._names: dict[object, str] = {}
        self._lines: list[str] = []

    def rule(self, *alternatives: str) -> str:
        if len(alternatives) == 1 and alternatives[0].isalnum():
            return alternatives[0]
        return self._define("r", " | ".join(dict.fromkeys(alternatives)))

    def terminal(self, body: str) -> str:
        return self._define("T", body)

    def text(self, *alternatives: str) -> str:
        """One terminal for any of these texts. The empty text alone needs none."""
        return self.terminal(" | ".join(map(quoted, alternatives))) if any(alternatives) else ""

    def marker(self, marker: str) -> str:
        """Its special token, where the vocabulary has one."""
        token = self.markup_id(marker)
        return self.text(marker) if token is None else f"<[{token}]>"

    def json(self, schema: dict[str, Any]) -> str:
        return self._define("r", "%json " + json.dumps(schema | {"x-guidance": JSON_OPTIONS}))

    def unordered(self, members: Members, separator: str, closing: str) -> str:
        """Members in any order, each at most once, and then `closing`. A bit of the rule's parameter notes each.

        Where the bits run out, required members come first and in order, and optional ones may be repeated.
        """
        if not members.required and not members.optional:
            one = self.rule(*members.unnamed) if members.unnamed else ""
            return self.rule(f"({one} ({separator} {one})*)? {closing}" if one else closing)
        head, required = members.required[:-TRACKED_MEMBERS], members.required[-TRACKED_MEMBERS:]
        if (key := (members, separator, closing)) not in self._names:
            self._names[key] = name = f"m{len(self._lines)}"
            named = (*required, *members.optional)
            if_complete = f" %if is_ones([0:{len(required)}])" if required else ""
            choices = [f"{member} {name}_next::_" for member in named[TRACKED_MEMBERS:]]
            choices += [f"{member} {name}_next::_{if_complete}" for member in members.unnamed]
            if_more = "" if choices else f" %if not(is_ones([0:{len(named)}]))"
            for bit, member in enumerate(named[:TRACKED_MEMBERS]):
                condition = f"bit_clear({bit})"
                if members.keeps_required_order and 0 < bit < len(required):
                    condition = f"and({condition}, bit_set({bit - 1}))"
                choices.append(f"{member} {name}_next::set_bit({bit}) %if {condition}")
            self._lines.append(f"{name}::_: {' | '.join(choices)}")
            self._lines.append(f"{name}_next::_: {closing}{if_complete} | {separator} {name}::_{if_more}")
        body = " ".join([*(f"{member} {separator}" for member in head), f"{self._names[key]}::0x0"])
        return self.rule(body, *([] if required else [closing]))

    def finish(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines])

    def _define(self, kind: str, body: str) -> str:
        if (kind, body) not in self._names:
            self._deadline.check()
            self._names[kind, body] = name = f"{kind}{len(self._lines)}"
            self._lines.append(f"{name}: {body}")
        return self._names[kind, body]


def quoted(text: str) -> str:
    """A literal, for the body of a terminal."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")
