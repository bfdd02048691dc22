"""Spells out the escapes in a tool's result, since a small model cannot read `\\u041a` as a letter."""

import json
import re

STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
NEEDLESS_ESCAPE = re.compile(r"\\[u/]")
LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")
MAX_DEPTH = 3  # of JSON within the strings of JSON


def unescaped(text: str, depth: int = 0) -> str:
    """JSON, or lines of it, with the same value and layout. In other text, such as source code, an escape stays."""
    if depth == MAX_DEPTH or not NEEDLESS_ESCAPE.search(text):
        return text
    if _is_json(text):
        return STRING.sub(lambda string: _respelt(string[0], depth), text)
    return "\n".join(unescaped(line, depth) for line in text.split("\n")) if "\n" in text else text


def _respelt(string: str, depth: int) -> str:
    value = json.loads(string)
    return string if LONE_SURROGATE.search(value) else json.dumps(unescaped(value, depth + 1), ensure_ascii=False)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
