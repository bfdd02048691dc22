"""What we know about each board, and which one this is."""

import re
import tomllib
from importlib import resources
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from boards import sysfs
from common.errors import UserError


class PublishedSpeed(BaseModel):
    """Somebody else's published speed on a board."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str
    engine: str
    prefill_tokens_per_s: float | None = None
    decode_tokens_per_s: float
    picture_seconds: float | None = None  # to encode 448 x 448 pixels
    source: str


class Board(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    description: str
    machine: str | None = None  # as uname has it
    compatible: tuple[str, ...] = ()  # device-tree names
    x86_id: str | None = None  # vendor-family-model
    big_cores: tuple[int, ...] = ()  # used where the kernel does not rank the cores
    memory_gb: tuple[int, ...] = ()  # the usual sizes, rising
    npu_cores: int = 0  # of a Rockchip NPU
    target: str = "cpu"  # the fastest one
    records: tuple[PublishedSpeed, ...] = ()


def known_boards() -> dict[str, Board]:
    files = sorted((resources.files("boards") / "profiles").iterdir(), key=lambda file: file.name)
    boards = (Board(name=file.name.removesuffix(".toml"), **tomllib.loads(file.read_text())) for file in files)
    return {board.name: board for board in boards}


def find_board(name: str | None = None, root: Path = sysfs.ROOT) -> Board:
    """The named board or, without a name, the one that this machine is."""
    boards = known_boards()
    if name is not None:
        if name not in boards:
            raise UserError(f"unknown board {name!r}; choose one of {', '.join(boards)}")
        return boards[name]
    compatible = set((sysfs.read_text(root / "proc/device-tree/compatible") or "").split("\0"))
    x86_id = _x86_id(sysfs.read_text(root / "proc/cpuinfo") or "")
    matches = (board for board in boards.values() if compatible & set(board.compatible) or board.x86_id == x86_id)
    return next(matches, boards["generic"])


def _x86_id(cpuinfo: str) -> str:
    fields = (re.search(rf"^{key}\s*: (\S+)", cpuinfo, re.MULTILINE) for key in ("vendor_id", "cpu family", "model"))
    return "-".join(field[1] for field in fields if field)
