"""The wheels from which a board installs edgellm when it next starts."""

import hashlib
import platform
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from boards.profile import Board
from common.errors import UserError
from edge.provisioning.layout import WHEELS
from edge.provisioning.tree import Tree
from edge.provisioning.wheel import build_wheel

LEAST_PYTHON_MINOR = 11
GLIBC_MINORS = range(17, 37)  # up to Debian 12's, the oldest system with such a Python
MACHINE_OF_LOADER = {"usr/lib/ld-linux-aarch64.so.1": "aarch64", "usr/lib64/ld-linux-x86-64.so.2": "x86_64"}


@dataclass(frozen=True)
class Software:
    machine: str
    python: str | None  # as MAJOR.MINOR
    extras: tuple[str, ...]

    @classmethod
    def of(cls, tree: Tree, board: Board, python: str | None, extras: tuple[str, ...]) -> "Software":
        found = [machine for name, machine in MACHINE_OF_LOADER.items() if (tree.root / name).is_symlink()]
        if board.machine and found and board.machine not in found:
            raise UserError(
                f"{tree.root} is a system for {found[0]}, and {board.name} is {board.machine}; check --root"
            )
        link = tree.root / "usr/bin/python3"
        python = python or (link.readlink().name.removeprefix("python") if link.is_symlink() else None)
        if python and not ((parts := re.fullmatch(r"3\.(\d+)", python)) and int(parts[1]) >= LEAST_PYTHON_MINOR):
            raise UserError(f"the board's Python is given as {python!r}; it must be 3.{LEAST_PYTHON_MINOR} or later")
        return cls(board.machine or (found[0] if len(found) == 1 else platform.machine()), python, extras)

    def requirements(self) -> list[str]:
        """Chosen here, since pip would judge their conditions by this machine."""
        wanted = [Requirement(line) for line in metadata.requires("edgellm") or ()]
        board = {"platform_machine": self.machine} | ({"python_version": self.python} if self.python else {})
        settings = [board | {"extra": extra} for extra in ("", *self.extras)]
        needed = (each for each in wanted if not each.marker or any(map(each.marker.evaluate, settings)))
        return sorted({f"{each.name}{each.specifier}" for each in needed})


def lay_software(tree: Tree, software: Software, wheelhouse: bool) -> bool:
    """A tree that has a wheelhouse keeps one. Returns whether the software has changed."""
    folder = tree.path(WHEELS)
    had_wheelhouse = any(folder.glob("pip-*.whl"))
    with tempfile.TemporaryDirectory() as scratch:
        wheel = build_wheel(software.machine, Path(scratch))
        stamp = hashlib.sha256(wheel.read_bytes() + repr(software).encode()).hexdigest()[:12].encode()
        if (folder / "stamp").exists() and (folder / "stamp").read_bytes() == stamp and had_wheelhouse >= wheelhouse:
            return False
        if wheelhouse or had_wheelhouse:
            _download(software, scratch)
        tree.remove(WHEELS)
        for path in Path(scratch).iterdir():
            tree.write(WHEELS / path.name, path.read_bytes())
    # By its path, or pip might fetch somebody else's package of this name.
    extras = f"[{','.join(software.extras)}]" if software.extras else ""
    tree.write(WHEELS / "requirements.txt", f"./wheels/{wheel.name}{extras}\n".encode())
    tree.write(WHEELS / "stamp", stamp)
    return True


def _download(software: Software, folder: str) -> None:
    if software.python is None:
        raise UserError("the tree has no Python to choose wheels for; give the board's version, as in --python 3.11")
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in GLIBC_MINORS)]
    command = [
        *(sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--dest", folder),
        *("--only-binary=:all:", "--python-version", software.python),
        *(f"--platform={tag}_{software.machine}" for tag in tags),
        *("pip", *software.requirements()),
    ]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        cause = (result.stderr.strip().splitlines() or ["no message"])[-1]
        raise UserError(
            f"cannot fetch wheels for {software.machine} and Python {software.python}: {cause:.300}; "
            "check the network, or use a system with another Python"
        )
