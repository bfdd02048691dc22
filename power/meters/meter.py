"""What every meter offers."""

from typing import Literal, NamedTuple, Protocol

Scope = Literal["wall", "board", "package", "npu"]


class Reading(NamedTuple):
    """A counter gives joules since it was opened; a gauge gives watts."""

    joules: float | None = None
    watts: float | None = None


class Meter(Protocol):
    source: str
    scope: Scope

    def read(self) -> Reading | None:
        """None when the sensor cannot be read."""
