"""The error that every package raises for a fault that its user can mend."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Its message is one line that names the cause and the remedy."""


class DeviceError(UserError):
    """An accelerator is missing, or cannot be trusted."""


class DeviceMissing(DeviceError):
    """The machine lacks something that the device needs, so it was never tried."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """A clause that suggests the closest choice, or nothing."""
    matches = difflib.get_close_matches(word, list(choices), n=1)
    return f" (did you mean {matches[0]!r}?)" if matches else ""
