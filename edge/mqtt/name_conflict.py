"""Notices another daemon with our node name. The broker drops one whenever the other connects, and says not why."""

import time
import uuid

MEMORY_SECONDS = 60.0


class NameConflictDetector:
    """At each connection a daemon retains a new mark. Finding a stranger's new mark on coming back gives one away."""

    def __init__(self) -> None:
        self._own = uuid.uuid4().hex
        self._connections = 0
        self._has_heard_own = False
        self._stranger = b""  # the last other mark, which may be from before this start
        self._present_until = 0.0

    @property
    def is_present(self) -> bool:
        return time.monotonic() < self._present_until

    def new_mark(self) -> str:
        self._connections += 1
        return f"{self._own}-{self._connections}"

    def hear(self, mark: bytes) -> bool:
        """Returns whether a namesake has just been noticed."""
        was_present = self.is_present
        if mark.startswith(self._own.encode()):
            self._has_heard_own = True
        elif mark:
            if self._has_heard_own and mark != self._stranger:
                self._present_until = time.monotonic() + MEMORY_SECONDS
            self._stranger = mark
        return self.is_present and not was_present
