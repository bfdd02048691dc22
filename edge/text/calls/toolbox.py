"""The tools that a request offers: their names, their schemas, and what a call must be to pass."""

import contextlib
import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from common.errors import nearest
from edge.api.errors import RequestError
from edge.api.messages import Function, FunctionCall
from edge.text.calls.scanner import NUMBER, WORDS, Scanner, Unquoted
from edge.text.schemas.limits import Deadline, SchemaError
from edge.text.schemas.reading import Schema, closed, read_schema
from edge.text.schemas.shapes import TYPE_OF_CLASS, Object, Shape, shape_of, types_in
from edge.text.schemas.validation import violation

log = logging.getLogger(__name__)
ANY_ARGUMENTS = shape_of(Schema({"type": ["object"]}, {}, ()), Deadline())
MAX_READINGS = 64
LEFT_OUT = object()


@dataclass(frozen=True)
class OfferedTool:
    name: str
    schema: Schema | None  # None if it could not be read in time
    shape: Shape


class Toolbox:
    """A tool whose schema is unsound or too large stays on offer: without it, its calls would go to another tool."""

    def __init__(self, functions: Sequence[Function], deadline: Deadline) -> None:
        self.tools = {function.name: _offered(function, deadline.share()) for function in functions}
        short = {name: name.rpartition("__")[2] for name in self.tools}  # models drop prefixes such as `intent__`
        counts = Counter(short.values())
        unique = {short[name]: tool for name, tool in self.tools.items() if short[name] and counts[short[name]] == 1}
        self.spellings = unique | self.tools

    @classmethod
    def of_names(cls, names: Iterable[str]) -> "Toolbox":
        """Enough to recognise a call, for tools that are not on offer."""
        return cls([Function(name=name) for name in dict.fromkeys(names)], Deadline())

    def checked(self, call: FunctionCall) -> FunctionCall:
        """The call with its tool's full name, and with values of the types that the schema wants."""
        if not (tool := self.spellings.get(call.name)):
            hint = nearest(call.name, self.tools)
            raise RequestError(
                "tool_call", f"the model called {call.name!r:.80}, which is not offered{hint}; ask again"
            )
        if tool.schema is None:
            raise RequestError("tool_call", f"the schema of {tool.name} is too large to check its call; simplify it")
        readings = [_readings(value, _types_of_argument(tool.shape, key)) for key, value in call.arguments.items()]
        deadline, faults = Deadline(), []
        for values in itertools.islice(itertools.product(*readings), MAX_READINGS):
            arguments = {key: each for key, each in zip(call.arguments, values, strict=True) if each is not LEFT_OUT}
            if not (fault := violation(arguments, tool.schema, deadline)):
                return FunctionCall(name=tool.name, arguments=arguments)
            faults.append(fault)
        raise RequestError("tool_call", f"the call of {tool.name} breaks its schema: {faults[0]}; ask again", faults[0])


def _offered(function: Function, deadline: Deadline) -> OfferedTool:
    schema = None
    try:
        schema = read_schema(closed(function.accepted_parameters), deadline)
        if schema.faults:
            log.warning("part of the schema of the tool %.80r is passed over: %s", function.name, schema.faults[0])
        return OfferedTool(function.name, schema, shape_of(schema, deadline))
    except (SchemaError, RecursionError) as fault:
        log.warning("calls of the tool %.80r are checked only afterwards: %s", function.name, fault)
        return OfferedTool(function.name, schema, ANY_ARGUMENTS)


def _types_of_argument(shape: Shape, key: str) -> set[str]:
    types: set[str] = set()
    for form in (form for form in shape if isinstance(form, Object)):
        for value in [form.properties[key]] if key in form.properties else (value for _, value in form.others):
            types |= types_in(value)
    return types


def _readings(value: Any, types: set[str]) -> list[Any]:
    """What the model may have meant, the likeliest first."""
    if isinstance(value, Unquoted):
        written = [*_decoded(value), str(value)]
    elif isinstance(value, str):
        written = [value, *_decoded(value)]
    else:
        written = [value, str(value)] if type(value) in (int, float) else [value]
    readings = [each for each in written if TYPE_OF_CLASS[type(each)] in types]
    if readings:
        return readings if isinstance(value, Unquoted) else readings[:1]
    if written[0] is None:
        return [LEFT_OUT]
    return [[each] for each in written] if "array" in types else written[:1]


def _decoded(text: str) -> list[Any]:
    """The value other than a string that the whole text spells, if there is one."""
    text = text.strip()
    if text in WORDS or NUMBER.fullmatch(text) or text.startswith(("[", "{")):
        with contextlib.suppress(ValueError):
            value = (scanner := Scanner(text)).value()
            return [value] if scanner.at == len(text) else []
    return []
