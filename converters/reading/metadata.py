"""Typed access to GGUF metadata."""

import math
from typing import Any, TypeVar

from common.errors import UserError

Item = TypeVar("Item", int, float, str, bool)


class Metadata:
    """The keys under one prefix. A key without a default is required."""

    def __init__(self, values: dict[str, Any], prefix: str = "", read: set[str] | None = None) -> None:
        self._values = values
        self._prefix = prefix
        self._read = set() if read is None else read  # the full names of all that was asked for

    def under(self, prefix: str) -> "Metadata":
        return Metadata(self._values, f"{self._prefix}{prefix}.", self._read)

    def full_name(self, key: str) -> str:
        return self._prefix + key

    def unread(self) -> dict[str, Any]:
        """The keys whose values nobody has asked for."""
        names = (name for name in self._values if name.startswith(self._prefix) and name not in self._read)
        return {name.removeprefix(self._prefix): self._values[name] for name in names}

    def __contains__(self, key: str) -> bool:
        return self._prefix + key in self._values

    def has_keys_under(self, prefix: str) -> bool:
        return any(key.startswith(f"{self._prefix}{prefix}.") for key in self._values)

    def is_array(self, key: str) -> bool:
        return isinstance(self._values.get(self._prefix + key), list)

    def get(self, key: str, kind: type[Item], default: Item | None = None) -> Item:
        return self._checked(key, self._raw(key, default), kind)

    def count(self, key: str, default: int | None = None, *, least: int = 1, most: int = 1 << 30) -> int:
        return self._within(key, self.get(key, int, default), least, most)

    def positive(self, key: str, default: float | None = None) -> float:
        if (value := self.get(key, float, default)) <= 0:
            raise self.invalid(key, f"is {value}, not above 0")
        return value

    def array(self, key: str, kind: type[Item], default: list[Item] | None = None) -> list[Item]:
        values = self._raw(key, default)
        if not isinstance(values, list):
            raise self.invalid(key, "is not an array")
        if values:  # the items of a GGUF array have one type
            self._checked(key, values[0], kind)
        return values

    def per_layer(self, key: str, layers: int, default: int | None = None, *, least: int = 1) -> list[int]:
        """A count that is given once for all layers, or once for each."""
        values = self.array(key, int) if self.is_array(key) else [self.get(key, int, default)] * layers
        if len(values) != layers:
            raise self.invalid(key, f"has {len(values)} entries for {layers} layers")
        return [self._within(key, value, least, 1 << 30) for value in values]

    def invalid(self, key: str, fault: str) -> UserError:
        return UserError(f"the GGUF metadata key {self._prefix}{key} {fault}; get a sound copy of the model")

    def _raw(self, key: str, default: object) -> Any:
        self._read.add(self._prefix + key)
        value = self._values.get(self._prefix + key, default)
        if value is None:
            raise self.invalid(key, "is missing")
        return value

    def _checked(self, key: str, value: Any, kind: type[Item]) -> Item:
        is_widened = kind is not str and isinstance(value, int)
        if not (isinstance(value, kind) or is_widened) or (isinstance(value, float) and not math.isfinite(value)):
            raise self.invalid(key, f"is {value!r:.40}, not a usable {kind.__name__}")
        return kind(value)

    def _within(self, key: str, value: int, least: int, most: int) -> int:
        if not least <= value <= most:
            raise self.invalid(key, f"is {value}, outside {least} to {most}")
        return value
