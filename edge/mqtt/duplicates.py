"""Recognises a request that QoS 1 has delivered twice."""

import hashlib
import time
from collections.abc import Callable

REMEMBERED_SECONDS = 60.0  # after the answer; an automation may well send the same thing later
MAX_REMEMBERED = 4096


def fingerprint(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


class SeenRequests:
    """Each operation is one step on a dictionary, so the network thread and the scheduler need no lock."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._forgotten_at: dict[bytes, float] = {}

    def __contains__(self, key: bytes) -> bool:
        return self._forgotten_at.get(key, float("-inf")) > self._clock()

    def accepted(self, key: bytes) -> None:
        self.forget(key)
        self._forgotten_at[key] = float("inf")
        if len(self._forgotten_at) > MAX_REMEMBERED:
            self.forget(next(iter(self._forgotten_at.copy())))

    def answered(self, key: bytes) -> None:
        self._forgotten_at[key] = self._clock() + REMEMBERED_SECONDS

    def forget(self, key: bytes) -> None:
        self._forgotten_at.pop(key, None)
