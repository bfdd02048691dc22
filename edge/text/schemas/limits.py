"""The bounds on the work that a request's schemas can cause."""

import time

MAX_VALUE_DEPTH = 24  # a request that sends such a value back still fits the payload's own limit
MAX_REFERENCE_DEPTH = 64
MAX_COMBINATIONS = 1024
MAX_PATTERN_LENGTH = 1024
MAX_MEMBERS = 1024  # the named keys of an object, or the listed items of an array
MAX_SECONDS = 5.0
LEAST_SHARE = 0.01  # seconds


class SchemaError(ValueError):
    """A schema is unsound, or passes a limit."""


class Deadline:
    """Counts this thread's processor time, so that a busy machine refuses nothing that an idle one accepts."""

    def __init__(self, seconds: float | None = None) -> None:
        self._seconds = MAX_SECONDS if seconds is None else seconds
        self._end = time.thread_time() + self._seconds

    def share(self) -> "Deadline":
        """For one of several tools, so that one which uses up its time leaves some for the others."""
        return Deadline(max(LEAST_SHARE, (self._end - time.thread_time()) / 2))

    def check(self) -> None:
        if time.thread_time() > self._end:
            raise SchemaError(f"it takes more than {self._seconds:.2g} s of work")
