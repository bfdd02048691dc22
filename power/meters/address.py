"""A meter's name: `KIND:WHERE?OPTION=VALUE&...`."""

import math
from collections.abc import Collection
from typing import TypeVar, get_args
from urllib.parse import unquote

from common.errors import UserError, nearest
from power.meters.meter import Scope

Choice = TypeVar("Choice", bound=str)


class MeterAddress:
    def __init__(self, text: str) -> None:
        place, _, query = text.partition("?")
        kind, _, where = place.partition(":")
        self.kind, self.where = kind.strip().lower().replace("_", "-"), where.strip()
        pairs = (item.partition("=") for item in query.split("&") if item.strip())
        self._options = {name.strip().lower(): unquote(value.strip()) for name, _, value in pairs}
        self._known: set[str] = set()

    def __str__(self) -> str:
        return f"{self.kind}:{self.where}" if self.where else self.kind

    def text(self, name: str) -> str | None:
        self._known.add(name)
        return self._options.get(name)

    def choice(self, name: str, choices: Collection[Choice], default: Choice) -> Choice:
        given = (self.text(name) or default).lower()
        for choice in choices:
            if choice.lower() == given:
                return choice
        raise self.fault(f"{name} must be one of {', '.join(choices)}")

    def scope(self, default: Scope) -> Scope:
        return self.choice("scope", get_args(Scope), default)

    def whole(self, name: str, default: int, least: int, most: int) -> int:
        if not (given := self.text(name)):
            return default
        try:
            value: float = int(given, 16 if given.lower().startswith("0x") else 10)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise self.fault(f"{name} must be a whole number from {least} to {most}")
        return int(value)

    def refuse_unknown_options(self) -> None:
        """Call it when the meter has asked for all of its own."""
        for name in sorted(self._options.keys() - self._known):
            known = sorted(self._known)
            raise self.fault(f"unknown option {name!r}{nearest(name, known)}; it takes {', '.join(known)}")

    def fault(self, cause: str) -> UserError:
        return UserError(f"meter {self}: {cause}")
