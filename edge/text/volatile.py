"""Lines of the system text that change from one request to the next, and so must come after all that does not."""

import re
from collections.abc import Sequence

HOME_ASSISTANT_LINES = (
    r"You are in area \S",
    r"Current time is \S",
    r"(?i)(the )?(current (\w+ )?(date|time|day)\b|today\S*( date| is)|(date|time) is).{0,60}\d",  # any other clock
)


def split_volatile(text: str, patterns: Sequence[str]) -> tuple[str, list[str]]:
    """The text without the lines that begin with a match, and those lines."""
    kept: list[str] = []
    moved: list[str] = []
    for line in text.split("\n"):
        (moved if any(re.match(pattern, line.strip()) for pattern in patterns) else kept).append(line)
    return ("\n".join(kept).rstrip(), [line.strip() for line in moved]) if moved else (text, [])
