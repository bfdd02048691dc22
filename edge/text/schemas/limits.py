"""The bounds on the work that a request's schemas can cause."""

import time

MAX_VALUE_DEPTH = 24  # a request that sends such a value back still fits the payload's own limit
MAX_REFERENCE_DEPTH = 64
MAX_COMBINATIONS = 1024
MAX_PATTERN_LENGTH = 1024
MAX_SECONDS = 5.0


class SchemaError(ValueError):
    """A schema is unsound, or passes a limit."""


class Deadline:
    """Counts this thread's processor time, so that a busy machine refuses nothing that an idle one accepts."""

    def __init__(self) -> None:
        self._end = time.thread_time() + MAX_SECONDS

    def check(self) -> None:
        if time.thread_time() > self._end:
            raise SchemaError(f"it takes more than {MAX_SECONDS:g} s of work")
