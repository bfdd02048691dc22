"""Turns pydantic's report into one line."""

from collections.abc import Iterable

from pydantic import ValidationError

from common.errors import nearest

SHOWN_FAULTS = 3
SHOWN_NAME_LENGTH = 80


def describe_faults(error: ValidationError, known_fields: Iterable[str] = ()) -> str:
    lines = []
    for fault in error.errors()[:SHOWN_FAULTS]:
        where = ".".join(map(str, fault["loc"]))[:SHOWN_NAME_LENGTH]
        if fault["type"] == "extra_forbidden":
            lines.append(f"unknown field {where!r}{nearest(where, known_fields)}")
        else:
            what = fault["msg"].removeprefix("Value error, ")
            lines.append(f"{where}: {what}" if where else what)
    return "; ".join(lines)
