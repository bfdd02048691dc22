"""Lifetime energy. Only what is safely on disk is reported, so the total never dips."""

import fcntl
import json
import logging
import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from common.files import write_private

log = logging.getLogger(__name__)
JOULES_PER_KWH = 3.6e6


class Record(BaseModel):
    format_version: Literal[1] = 1
    joules: float = Field(ge=0, allow_inf_nan=False)


class Ledger:
    """There are two copies, since an SD card that loses power can spoil a file that it had accepted."""

    def __init__(self, path: Path) -> None:
        self._copies = (path, path.with_suffix(".copy" + path.suffix))
        self._is_failing = False
        self._folder = os.open(path.parent, os.O_RDONLY)
        self._opening: float | None = None  # starting from zero would make Home Assistant book a meter reset
        try:
            fcntl.flock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._opening = _read_total(self._copies)
        except BlockingIOError:
            log.warning("another daemon keeps the energy ledger %s; give each its own state_dir", path)
        except (OSError, ValueError) as error:
            log.warning("energy is unknown until the ledger %s is restored or deleted: %s", path, error)
        self._saved = self._opening

    @property
    def kwh(self) -> float | None:
        return None if self._saved is None else self._saved / JOULES_PER_KWH

    def save(self, joules_since_opened: float) -> None:
        if self._opening is None or self._saved is None or self._opening + joules_since_opened <= self._saved:
            return
        record = Record(joules=self._opening + joules_since_opened)
        try:
            for path in self._copies:
                write_private(path, [record.model_dump_json().encode()])
        except OSError as error:
            if not self._is_failing:
                log.warning("cannot save the energy ledger %s: %s", self._copies[0], error.strerror)
            self._is_failing = True
        else:
            self._saved, self._is_failing = record.joules, False

    def close(self) -> None:
        os.close(self._folder)


def _read_total(copies: tuple[Path, ...]) -> float:
    present, totals = [path for path in copies if path.exists()], []
    for path in present:
        fields = None
        try:
            fields = json.loads(path.read_bytes())
            totals.append(Record.model_validate(fields).joules)
        except (OSError, ValueError, RecursionError):
            if isinstance(fields, dict) and isinstance(version := fields.get("format_version"), int) and version > 1:
                raise ValueError("it is from a later version") from None
    if present and not totals:
        raise ValueError("no copy can be read")
    return max(totals, default=0.0)
