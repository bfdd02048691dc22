"""Copies a bundle to the board. The one before it stays, so that the daemon can go back to it."""

import contextlib
import shutil
from pathlib import Path

from boards.profile import Board, find_board
from common.errors import UserError
from converters.progress import Progress
from edge.provisioning.layout import HOME, MODEL, MODELS, PREVIOUS_MODEL
from edge.provisioning.tree import Tree
from npu.bundle.manifest import MANIFEST_FILE
from npu.bundle.reader import Bundle, open_bundle
from npu.bundle.staging import staged_bundle
from npu.targets import target_of


def check_suits(bundle: Bundle, board: Board) -> None:
    if target_of(bundle).device == "NPU" and find_board(bundle.manifest.board) != board:
        raise UserError(
            f"{bundle.folder} is for the NPU of {bundle.manifest.board}; convert it again with --board {board.name}"
        )


def lay_model(tree: Tree, bundle: Bundle, progress: Progress) -> None:
    """The link moves only when the copy has passed its hashes."""
    folder = tree.folder(MODELS) / bundle.identity[:16]
    if not _is_whole(folder):
        tree.remove(MODELS / folder.name)
        _copy(bundle, folder, progress)
    target, link = str((MODELS / folder.name).relative_to(HOME)), tree.path(MODEL)
    if link.is_symlink() and (before := str(link.readlink())) != target:
        tree.link(PREVIOUS_MODEL, before)
    tree.link(MODEL, target)
    kept = {tree.path(name).readlink().name for name in (MODEL, PREVIOUS_MODEL) if tree.path(name).is_symlink()}
    for name in {path.name for path in folder.parent.iterdir()} - kept:
        tree.remove(MODELS / name)


def _is_whole(folder: Path) -> bool:
    with contextlib.suppress(UserError):
        open_bundle(folder).verify()
        return True
    return False


def _copy(bundle: Bundle, folder: Path, progress: Progress) -> None:
    names = [*bundle.manifest.files, MANIFEST_FILE]
    needed, free = sum((bundle.folder / name).stat().st_size for name in names), shutil.disk_usage(folder.parent).free
    if needed > free:
        raise UserError(f"the model needs {needed / 1e9:.2f} GB, and the tree has {free / 1e9:.2f} GB free; enlarge it")
    advance = progress("Copying the model", needed)
    with staged_bundle(folder) as fresh:
        fresh.chmod(0o755)
        for name in names:
            shutil.copyfile(bundle.folder / name, fresh / name).chmod(0o644)
            advance((fresh / name).stat().st_size)
        if not _is_whole(fresh):
            raise UserError(f"the copy in {folder.parent} does not match its hashes; check the card")
