"""Chooses a conversion's target, and finds its writer."""

import importlib
import logging

from boards.profile import Board
from common.errors import UserError
from converters.targets.writer import Writer
from npu.cpu.library import load_library
from npu.targets import TARGETS, Target

log = logging.getLogger(__name__)
WITHOUT_COMPILER = "openvino"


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


def writer_for(target: Target, graphs: bool = True) -> Writer:
    writer: Writer = importlib.import_module(f"converters.targets.{target.name.replace('-', '_')}.writer").WRITER
    return writer if graphs else writer.without_graphs()
