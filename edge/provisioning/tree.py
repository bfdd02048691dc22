"""Writes inside one folder. Files are renamed into place, so no device or link that lies there is ever opened."""

import shutil
from pathlib import Path

from common.errors import UserError
from common.files import PARTIAL, write_private

KERNEL_FOLDERS = ("/dev", "/proc", "/sys")


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        is_kernels = any(self.root.is_relative_to(folder) for folder in KERNEL_FOLDERS)
        if (self.root.exists() and not self.root.is_dir()) or (is_kernels and not self.root.is_relative_to("/dev/shm")):
            raise UserError(
                f"{root} is not a folder to install into; mount the card or image, and name its mount point"
            )

    def path(self, name: Path) -> Path:
        """An absolute link in a board's tree would lead to this machine's files."""
        folder = (self.root / name).parent.resolve()
        if not folder.is_relative_to(self.root):
            raise UserError(f"{self.root / name.parent} leads out of the tree, to {folder}; make that link relative")
        return folder / name.name

    def folder(self, name: Path, mode: int = 0o755) -> Path:
        path = self.path(name / "inside").parent
        if not path.is_dir():
            self.folder(name.parent) if name.name else path.parent.mkdir(parents=True, exist_ok=True)
            path.mkdir()
            path.chmod(mode)
        return path

    def write(self, name: Path, data: bytes, mode: int = 0o644) -> None:
        path = self.folder(name.parent) / name.name
        write_private(path, [data])
        path.chmod(mode)

    def link(self, name: Path, target: str) -> None:
        path = self.folder(name.parent) / name.name
        partial = path.with_name(path.name + PARTIAL)
        partial.unlink(missing_ok=True)
        partial.symlink_to(target)
        partial.replace(path)

    def remove(self, name: Path) -> bool:
        """Returns whether it was there."""
        path = self.path(name)
        was_there = path.is_symlink() or path.exists()
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
        return was_there
