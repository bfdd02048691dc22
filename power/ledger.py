"""Lifetime energy. Only what is safely on disk is reported, so the total never dips."""

import logging
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from boards.files import write_private

log = logging.getLogger(__name__)
JOULES_PER_KWH = 3.6e6


class Record(BaseModel):
    format_version: Literal[1] = 1
    joules: float = Field(ge=0, allow_inf_nan=False)


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._opening: float | None = 0.0
        try:
            self._opening = Record.model_validate_json(path.read_bytes()).joules
        except FileNotFoundError:
            pass
        except (OSError, ValidationError):
            # Starting from zero would make Home Assistant book a meter reset.
            log.warning("cannot read the energy ledger %s; energy is unknown until it is restored or deleted", path)
            self._opening = None
        self._saved = self._opening

    @property
    def kwh(self) -> float | None:
        return None if self._saved is None else self._saved / JOULES_PER_KWH

    def save(self, joules_since_opened: float) -> None:
        if self._opening is None or self._opening + joules_since_opened == self._saved:
            return
        record = Record(joules=self._opening + joules_since_opened)
        try:
            write_private(self._path, [record.model_dump_json().encode()])
        except OSError as error:
            log.warning("cannot save the energy ledger %s: %s", self._path, error.strerror)
        else:
            self._saved = record.joules
