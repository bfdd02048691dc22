"""Finds frames in bytes that come in any pieces, with noise between them."""

import re
from collections.abc import Callable

MAX_LINE_BYTES = 1024


class Frames:
    """Of one size, with a known beginning."""

    def __init__(self, beginnings: tuple[bytes, ...], size: int, is_sound: Callable[[bytes], bool]) -> None:
        self._beginning = re.compile(b"|".join(map(re.escape, beginnings)))
        self._size = size
        self._is_sound = is_sound
        self._held = b""

    def feed(self, data: bytes) -> list[bytes]:
        held, frames, at = self._held + data, [], 0
        while (found := self._beginning.search(held, at)) and found.start() + self._size <= len(held):
            frame, at = held[found.start() :][: self._size], found.start() + 1
            if self._is_sound(frame):
                frames.append(frame)
                at += self._size - 1
        self._held = held[max(at, len(held) - self._size + 1) :]
        return frames


class Lines:
    """Without those that are too long, and by default without the first, whose beginning may be lost."""

    def __init__(self, trusts_first: bool = False) -> None:
        self._held = b"" if trusts_first else bytes(MAX_LINE_BYTES + 1)

    def feed(self, data: bytes) -> list[bytes]:
        *lines, rest = re.split(rb"[\r\n]", self._held + data)
        self._held = rest[: MAX_LINE_BYTES + 1]
        return [line for line in lines if 0 < len(line) <= MAX_LINE_BYTES]
