"""Writes llguidance's Lark syntax."""

import json
from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]
# A fixed layout lets the grammar force more tokens. What `lenient` passes over is checked afterwards.
JSON_OPTIONS = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}


class Lark:
    def __init__(self, markup_id: Callable[[str], int | None]) -> None:
        self._markup_id = markup_id
        self._rules: dict[str, str] = {}

    def reserve(self, is_terminal: bool = False) -> str:
        """A name to `define` later, for a rule that refers to itself."""
        name = f"{'T' if is_terminal else 'r'}{len(self._rules)}"
        self._rules[name] = ""
        return name

    def define(self, name: str, body: str) -> str:
        self._rules[name] = body
        return name

    def rule(self, *alternatives: str) -> str:
        return self.define(self.reserve(), " | ".join(alternatives))

    def terminal(self, body: str) -> str:
        return self.define(self.reserve(is_terminal=True), body)

    def text(self, literal: str) -> str:
        return json.dumps(literal, ensure_ascii=False) if literal else ""

    def marker(self, marker: str) -> str:
        """Its special token, where the vocabulary has one."""
        token = self._markup_id(marker)
        return self.text(marker) if token is None else f"<[{token}]>"

    def json(self, schema: Schema) -> str:
        return self.rule("%json " + json.dumps(schema | {"x-guidance": JSON_OPTIONS}))

    def finish(self, start: str) -> str:
        return "\n".join(f"{name}: {body}" for name, body in {"start": start, **self._rules}.items())
