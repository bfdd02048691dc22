"""The tags, labels and punctuation that models put around a call that they write as text."""

import re
from collections.abc import Collection

from edge.text.calls.scanner import Scanner

CALL_TAGS = (
    *("tool_call", "tool_calls", "function_call", "function_calls", "functioncall", "tools", "tool_code"),
    *("start_function_call", "tool_call_start"),
)
CALL_WORD = re.compile(r"tool|func|call|action|invoke", re.IGNORECASE)  # in the name of any other tag, or of a key
ARGUMENT_WORD = re.compile(r"args|argument|param|input", re.IGNORECASE)
LABELS = tuple(
    f"{spell(label)}:"
    for label in ("action", "tool", "function", "tool call", "function call", "tool_call", "function_call")
    for spell in (str.lower, str.capitalize, str.title, str.upper)
)
TAG_NAME = re.compile(r"[|\uff5c/]?[\w\u2581:-]{0,40}[|\uff5c]?")  # DeepSeek's have wide bars and space marks
BARS = "|\uff5c"
BEFORE_ARGUMENTS = re.compile(r"[^{(]{0,80}")
SEPARATORS = re.compile(r"""(\[CALL_ID\]\w*|\[\w+\]|<[^<>]*>|```\w*|[\s"'>\]:,]|\w+ ?\w*:|\w+=)*+""")
PUNCTUATION_AFTER = re.compile(r"(?:[\s,;.)\]}>]|```\w*|`)*")
MENTION = re.compile(rf"[<\[]\|?({'|'.join(CALL_TAGS)}|function)\b", re.IGNORECASE)


def take_opening_tag(scanner: Scanner, tools: Collection[str]) -> str:
    """Takes `<NAME>`, `<NAME `, `<NAME name="` or `[NAME]` if the name speaks of a call, and returns that name."""
    ahead = Scanner(scanner.text, scanner.is_final, scanner.at)
    if not (bracket := ahead.take("<", "[")):
        return ""
    name = ahead.run(TAG_NAME).strip(BARS)
    if not CALL_WORD.search(name) or name.startswith("/") or name in tools:
        return ""
    if not (ahead.take("]") if bracket == "[" else ahead.take(">", ' name="', " name='", " ", "\n") or ahead.sees("{")):
        return ""
    scanner.at = ahead.at
    return name.lower()


def take_separators(scanner: Scanner) -> bool:
    """Takes the markup between a tool's name and the bracket of its arguments, if only markup stands there."""
    ahead = Scanner(scanner.text, scanner.is_final, scanner.at)
    if is_markup := bool(SEPARATORS.fullmatch(ahead.run(BEFORE_ARGUMENTS)) and ahead.sees("{", "(")):
        scanner.at = ahead.at
    return is_markup


def skip_remains(scanner: Scanner, tools: Collection[str]) -> None:
    """Skips what is left of the list, object, fence or tags around a call."""
    scanner.run(PUNCTUATION_AFTER)
    while _take_closing_tag(scanner) or _take_member(scanner, tools):
        scanner.run(PUNCTUATION_AFTER)


def _take_closing_tag(scanner: Scanner) -> bool:
    ahead = Scanner(scanner.text, scanner.is_final, scanner.at)
    if not ahead.take("<", "["):
        return False
    name = ahead.run(TAG_NAME)
    closes = name.startswith("/") or "end" in name.lower() or (name.endswith("|") and not name.startswith("|"))
    if is_closing := bool(closes and CALL_WORD.search(name) and (ahead.take(">", "]") or not ahead.text[ahead.at :])):
        scanner.at = ahead.at
    return is_closing


def _take_member(scanner: Scanner, tools: Collection[str]) -> bool:
    """Of a wrapping object. A list or object that names a tool is left, since it may be the next call."""
    ahead = Scanner(scanner.text, scanner.is_final, scanner.at)
    if not ahead.sees('"'):
        return False
    try:
        ahead.key()
        start = ahead.skip_space().at
        is_compound = isinstance(ahead.value(), dict | list)
    except ValueError:
        return False
    scanner.at = start if is_compound and any(name in ahead.text[start : ahead.at] for name in tools) else ahead.at
    return True
