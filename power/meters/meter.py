"""What every meter offers, and what it is given."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from boards import sysfs

Scope = Literal["wall", "board", "package", "npu"]
Clock = Callable[[], float]
WATTS_PER_UNIT = {"W": 1, "mW": 1e-3, "uW": 1e-6, "kW": 1e3}
MAX_WATTS = 25_000  # beyond any household meter's range, so more is a misreading


class Reading(NamedTuple):
    joules: float  # since the meter was opened; it never falls
    watts: float | None = None  # a gauge's latest; a counter has none
    samples: int | None = None  # a gauge's separate measurements so far; a counter misses nothing
    is_coarse: bool = False  # the joules come in steps that suit only the lifetime total


class Meter(Protocol):
    source: str
    scope: Scope
    may_be_slow: bool = False  # minutes may pass between its readings

    def read(self) -> Reading | None:
        """Returns at once. None when the sensor cannot be read, or its last word is stale."""

    def why_silent(self) -> str | None:
        """Why there is no reading, with the remedy. None while one may still come by itself."""
        return None

    def close(self) -> None:
        """Most hold nothing."""
        return


def why_unreadable(paths: Iterable[Path]) -> str | None:
    """For a meter that is read from the kernel's files."""
    for path in paths:
        try:
            with path.open("rb", buffering=0) as file:
                file.read(8)
        except PermissionError:
            return f"this user may not read {path}; install the service's udev rule"
        except OSError as error:
            return f"cannot read {path} ({error.strerror}); check the sensor and its driver"
    return None


# From a topic and what hears its live messages, to what ends the subscription.
Subscribe = Callable[[str, Callable[[bytes], None]], Callable[[], None]]


@dataclass(frozen=True)
class MeterContext:
    root: Path = sysfs.ROOT
    subscribe: Subscribe | None = None
    clock: Clock = time.monotonic
