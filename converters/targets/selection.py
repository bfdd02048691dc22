"""Chooses a conversion's target, and finds its writer."""

import importlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, cast

from boards.errors import UserError
from boards.profile import Board
from converters.reading.weights import Matrix, Weights
from npu.cpu.library import load_library
from npu.spec import ModelSpec
from npu.targets import TARGETS, Target

log = logging.getLogger(__name__)
WITHOUT_COMPILER = "openvino"


class TargetWriter(Protocol):
    def stored_bytes(self, matrix: Matrix) -> int: ...

    def disk_bytes(self, weights: Weights) -> int:
        """The most that `write` holds on disk."""

    def write(self, spec: ModelSpec, weights: Weights, folder: Path, advance: Callable[[int], None]) -> None:
        """Calls `advance` with the bytes of each piece of a matrix that it has read."""


def choose_target(name: str | None, board: Board) -> Target:
    """Without a name, the board's fastest that this installation can run."""
    if name is None:
        try:
            load_library()
            name = board.target
        except UserError as error:
            log.warning("using the %s target, because %s", WITHOUT_COMPILER, error)
            name = WITHOUT_COMPILER
    if name not in TARGETS:
        raise UserError(f"unknown target {name!r}; choose one of {', '.join(TARGETS)}")
    return TARGETS[name]


def writer_for(target: Target) -> TargetWriter:
    return cast(TargetWriter, importlib.import_module(f"converters.targets.{target.name.replace('-', '_')}.writer"))


def check_can_run(target: Target, spec: ModelSpec) -> None:
    if spec.has_experts and not target.has_experts:
        raise UserError(f"the {target.name} target cannot run a mixture of experts; use --target cpu")
