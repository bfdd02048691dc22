"""The store's folders: one for each model and board, with its bundle, its entry and any unfinished download."""

import contextlib
import fcntl
import hashlib
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from boards.profile import Board
from common.errors import UserError, nearest
from common.files import write_private
from edge.store.names import ModelSource, find_source, stored_name, unknown_model
from npu.bundle.reader import Bundle, open_bundle

log = logging.getLogger(__name__)
Progress = Callable[[str, int], Callable[[int], None]]
ENTRY_FILE, BUNDLE_FOLDER, DOWNLOAD_FOLDER = "entry.json", "bundle", "download"
FRESH_FOLDER, REPLACED_FOLDER = "fresh", "replaced"


class Entry(BaseModel):
    format_version: Literal[1] = 1
    name: str
    board: str
    version: str | None = None  # of the local file that it was converted from


class Listing(BaseModel):
    name: str
    board: str
    target: str | None  # None while it is unfinished
    size_bytes: int
    path: Path


class Store:
    def __init__(self) -> None:
        self.folder = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "edgellm/models")

    def bundle_for(
        self,
        text: str,
        board: Board,
        progress: Progress,
        target: str | None = None,
        hashes_all: bool = False,
        may_see: bool = True,
    ) -> Bundle:
        """A folder is a bundle already. Any other model is fetched and converted, unless the store has it whole.

        Damage inside a large file is found only with `hashes_all`. Without `may_see`, no projector is fetched.
        """
        if Path(text).is_dir():
            return open_bundle(Path(text))
        source = find_source(text)
        folder = self._folder_of(source.name, board.name)
        if bundle := _stored(folder, source, target, hashes_all):
            return bundle
        if not (source.file or source.hub_reference):
            if _entry(folder) and not _bundle(folder, hashes_all):
                raise UserError(f"the stored {source.name} is damaged, and its source is gone; get that file again")
            raise unknown_model(text)
        from edge.store.fetching import fetch_and_convert  # a stored model needs no converter code

        with self._locked(folder):
            if not (bundle := _stored(folder, source, target, hashes_all)):  # another process may have made it
                folder.mkdir(exist_ok=True)
                entry = Entry(name=source.name, board=board.name)
                if not (folder / BUNDLE_FOLDER).exists():  # an older bundle must not pass for this entry's
                    write_private(folder / ENTRY_FILE, [entry.model_dump_json().encode()])
                try:
                    with _replacing_bundle(folder) as fresh:
                        fetch_and_convert(source, fresh, folder / DOWNLOAD_FOLDER, board, target, progress, may_see)
                except BaseException:
                    if not (any(folder.glob(f"{DOWNLOAD_FOLDER}/*.partial")) or (folder / BUNDLE_FOLDER).exists()):
                        shutil.rmtree(folder)
                    raise
                entry.version = source.version
                write_private(folder / ENTRY_FILE, [entry.model_dump_json().encode()])
                shutil.rmtree(folder / DOWNLOAD_FOLDER, ignore_errors=True)
        return bundle or open_bundle(folder / BUNDLE_FOLDER)

    def listings(self) -> list[Listing]:
        listings = []
        for folder in sorted(self.folder.glob("*/")):
            if entry := _entry(folder):
                bundle, size = _bundle(folder), sum(path.lstat().st_size for path in folder.rglob("*"))
                target, path = bundle.manifest.target if bundle else None, folder / BUNDLE_FOLDER
                listings.append(Listing(name=entry.name, board=entry.board, target=target, size_bytes=size, path=path))
        return listings

    def remove(self, text: str) -> list[Listing]:
        """For every board. A daemon that serves it goes on until it stops."""
        listings, name = self.listings(), stored_name(text)
        if not (chosen := [each for each in listings if each.name in (name, text)]):
            names = [each.name for each in listings]
            raise UserError(f"the store has no {text!r:.100}{nearest(text, names)}; see `edgellm list`")
        for listing in chosen:
            with self._locked(listing.path.parent):
                shutil.rmtree(listing.path.parent)
        return chosen

    def _folder_of(self, name: str, board: str) -> Path:
        readable = re.sub(r"[^a-z0-9.]+", "-", name.rpartition("/")[2].lower()).strip(".-")[:60]
        return self.folder / f"{readable}-{hashlib.sha256(repr((name, board)).encode()).hexdigest()[:12]}"

    @contextlib.contextmanager
    def _locked(self, folder: Path) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / f".{folder.name}.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.warning("waiting for another edgellm, which is fetching this model")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield


@contextlib.contextmanager
def _replacing_bundle(folder: Path) -> Iterator[Path]:
    """A conversion replaces only a sound bundle, lest it be somebody's files. Here, whatever is in the way is ours."""
    bundle, fresh, replaced = folder / BUNDLE_FOLDER, folder / FRESH_FOLDER, folder / REPLACED_FOLDER
    for leftover in (fresh, replaced):
        shutil.rmtree(leftover, ignore_errors=True)
    yield fresh
    replaced.mkdir()
    with contextlib.suppress(FileNotFoundError):
        bundle.rename(replaced / BUNDLE_FOLDER)
    fresh.rename(bundle)
    shutil.rmtree(replaced, ignore_errors=True)


def _stored(folder: Path, source: ModelSource, target: str | None, hashes_all: bool) -> Bundle | None:
    """Unless its file has changed since, or another target is wanted."""
    entry, bundle = _entry(folder), _bundle(folder, hashes_all)
    is_current = entry and (source.version in (None, entry.version) or (source.hub_reference and not entry.version))
    return bundle if bundle and is_current and target in (None, bundle.manifest.target) else None


def _entry(folder: Path) -> Entry | None:
    with contextlib.suppress(OSError, ValidationError):
        return Entry.model_validate_json((folder / ENTRY_FILE).read_bytes())
    return None


def _bundle(folder: Path, hashes_all: bool = False) -> Bundle | None:
    with contextlib.suppress(UserError, OSError):
        bundle = open_bundle(folder / BUNDLE_FOLDER)
        if hashes_all:
            bundle.verify()
        return bundle
    return None
