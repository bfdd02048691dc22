"""A schema's `pattern`, rewritten for Rust's regex syntax, in which grammar and validator both match in linear time."""

import functools
import re
from typing import NamedTuple

import pydantic_core
from pydantic_core import core_schema

from edge.text.schemas.limits import MAX_PATTERN_LENGTH, SchemaError

ANYTHING = "(?s:.*)"
TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^\\\]])*\]|\(\?[=!]|.", re.DOTALL)
CLASS_MEMBER = re.compile(r"\\.|.", re.DOTALL)
ASCII_CLASSES = {r"\d": "[0-9]", r"\D": "[^0-9]", r"\w": "[0-9A-Za-z_]", r"\W": "[^0-9A-Za-z_]"}  # as in JavaScript
RESPELT = ASCII_CLASSES | {"/": r"\/", "\n": r"\n", "\r": r"\r", r"\<": "<", r"\>": ">"}
RESPELT_IN_CLASS = RESPELT | {"[": r"\[", "&": r"\&", "~": r"\~"}


class PatternCondition(NamedTuple):
    regex: str  # for the whole of a string
    must_match: bool = True

    def holds(self, text: str) -> bool:
        return _compiled(self.regex).isinstance_python(text) == self.must_match


@functools.lru_cache(256)
def conditions_of(pattern: str) -> tuple[PatternCondition, ...]:
    """Each lookahead at the start is a condition of its own. What only backtracking can match raises SchemaError."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise SchemaError(f"a pattern has more than {MAX_PATTERN_LENGTH} characters")
    tokens = [_respelt(token) for token in TOKEN.findall(pattern)]
    conditions = []
    while tokens[:2] in (["^", "(?="], ["^", "(?!"]) and len(_branches(tokens)) == 1:
        end = next((at for at, depth in enumerate(_depths(tokens)) if at and not depth), len(tokens))
        conditions.append(PatternCondition(_whole(tokens[2:end], is_at_start=True), tokens[1] == "(?="))
        tokens = ["^", *tokens[end + 1 :]]
    conditions.append(PatternCondition(_whole(tokens)))
    try:
        for condition in conditions:
            _compiled(condition.regex)
    except pydantic_core.SchemaError:
        raise SchemaError(f"the pattern {pattern!r:.60} is unsound, too large, or needs backtracking") from None
    return tuple(conditions)


def matches(pattern: str, text: str) -> bool:
    return all(condition.holds(text) for condition in conditions_of(pattern))


@functools.lru_cache(8)  # one can take 10 MB
def _compiled(regex: str) -> pydantic_core.SchemaValidator:
    return pydantic_core.SchemaValidator(core_schema.str_schema(pattern=f"^(?:{regex})$", regex_engine="rust-regex"))


def _respelt(token: str) -> str:
    if token[0] == "[" and len(token) > 1:
        return f"[{''.join(RESPELT_IN_CLASS.get(each, each) for each in CLASS_MEMBER.findall(token[1:-1]))}]"
    return RESPELT.get(token, token)


def _depths(tokens: list[str]) -> list[int]:
    """How many groups are open after each token."""
    depths = [0]
    for token in tokens:
        depths.append(depths[-1] + token.startswith("(") - (token == ")"))
    return depths[1:]


def _branches(tokens: list[str]) -> list[list[str]]:
    branches: list[list[str]] = [[]]
    for token, depth in zip(tokens, _depths(tokens), strict=True):
        if token == "|" and not depth:
            branches.append([])
        else:
            branches[-1].append(token)
    return branches


def _whole(tokens: list[str], is_at_start: bool = False) -> str:
    """A pattern is searched for, but a grammar matches the whole string."""
    regexes = []
    for branch in _branches(tokens):
        starts, ends = branch[:1] == ["^"], branch[-1:] == ["$"]
        core = "".join(branch[starts : len(branch) - ends])
        regexes.append(f"{'' if starts or is_at_start else ANYTHING}(?:{core}){'' if ends else ANYTHING}")
    return "|".join(regexes)
