"""Runs a model's chat template, which is code from a stranger, in a sandbox with limits."""

import json
import re
import time
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from common.errors import UserError
from edge.api.errors import RequestError

MAX_SECONDS = 5.0
MAX_CHARACTERS = 8 << 20
MAX_POWER = 64
TRAINING_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")  # transformers' mark for what is trained on


class ChatTemplate:
    def __init__(self, source: str) -> None:
        self.source = source
        self._sandbox = _Sandbox()
        try:
            self._template = self._sandbox.from_string(TRAINING_TAG.sub(_plain_block, source))
        except (jinja2.TemplateError, RecursionError, SyntaxError) as error:
            raise UserError(f"the model's chat template is broken ({error}); get another copy of the model") from error

    def render(self, **variables: Any) -> str:
        self._sandbox.deadline = time.monotonic() + MAX_SECONDS
        pieces, size = [], 0
        try:
            for piece in self._template.generate(**variables):
                pieces.append(piece)
                size += len(piece)
                self._sandbox.check(size)
        except Exception as error:  # a template can raise anything
            cause = f"{error!s:.300}"
            raise RequestError("template", f"the model's chat template refused the messages: {cause}", cause) from error
        return "".join(pieces)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**", "+"))

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
        self.deadline = float("inf")
        self.filters["tojson"] = _to_json
        self.globals |= {"raise_exception": _raise, "strftime_now": strftime_now}

    def check(self, size: int = 0) -> None:
        if size > MAX_CHARACTERS:
            raise SecurityError(f"it makes more than {MAX_CHARACTERS} characters")
        if time.monotonic() > self.deadline:
            raise SecurityError(f"it runs for more than {MAX_SECONDS} s")

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.check()
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        lengths = [len(side) for side in (left, right) if isinstance(side, str | list | tuple)]
        counts = [side for side in (left, right) if isinstance(side, int)]
        if operator == "**" and any(abs(count) > MAX_POWER for count in counts):
            raise SecurityError("it raises a number to a huge power")
        self.check(sum(lengths) * (counts[0] if operator == "*" and counts else 1))
        return super().call_binop(context, operator, left, right)


def strftime_now(form: str) -> str:
    return datetime.now().strftime(form)


def _plain_block(tag: re.Match[str]) -> str:
    return tag[1] + ("endif" if tag[2] else "if true") + tag[3]


def _to_json(value: Any, indent: int | None = None, separators: Any = None, sort_keys: bool = False, **_: Any) -> str:
    """As transformers has it: Jinja's own escapes HTML and sorts the keys."""
    return json.dumps(value, ensure_ascii=False, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
