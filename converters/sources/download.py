"""Downloads a repository's large files so that an interrupted download resumes, which the hub's client does not."""

import hashlib
import re
import shutil
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import huggingface_hub
from huggingface_hub import get_session, hf_raise_for_status
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from common.errors import UserError
from converters.progress import Progress

SHA256 = re.compile("[0-9a-f]{64}")  # the hub's tag of a large file
CONVERTED_SHARE = 1.1  # what a bundle takes, of the files that it is made from


class RemoteFile(NamedTuple):
    url: str
    size: int
    tag: str
    path: Path

    @classmethod
    def of(cls, repository: str, name: str, folder: Path) -> "RemoteFile":
        url = huggingface_hub.hf_hub_url(repository, name)
        facts = huggingface_hub.get_hf_file_metadata(url)
        return cls(url, facts.size or 0, facts.etag or "", folder / Path(name).name)

    @property
    def partial(self) -> Path:
        """Named by its version, so that a file which has changed since is never continued."""
        return self.path.with_name(hashlib.sha256(f"{self.url} {self.tag}".encode()).hexdigest()[:16] + ".partial")

    @property
    def received(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0


def download(files: list[RemoteFile], folder: Path, progress: Progress) -> None:
    """Leaves each at its `path`, as a link to its partial file. The caller keeps others out of the folder."""
    for stale in set(folder.glob("*.partial")) - {file.partial for file in files}:
        stale.unlink()
    total, received = sum(file.size for file in files), sum(file.received for file in files)
    needed, free = total - received + CONVERTED_SHARE * total, shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"the download and its bundle need {needed / 1e9:.2f} GB, and the disk of {folder} has {free / 1e9:.2f} GB "
            "free; make room, or set XDG_DATA_HOME"
        )
    advance = progress("Downloading", total)
    advance(received)
    for file in files:
        if file.received < file.size:
            _continue(file, advance)
        with file.partial.open("rb") as whole:
            is_sound = not SHA256.fullmatch(file.tag) or hashlib.file_digest(whole, "sha256").hexdigest() == file.tag
        if not is_sound or file.received != file.size:
            file.partial.unlink()
            raise UserError(f"the download of {file.path.name} does not match its hash; try again")
        link(file.path, file.partial)


def link(path: Path, target: Path) -> None:
    path.unlink(missing_ok=True)
    path.symlink_to(target.absolute())


def _continue(file: RemoteFile, advance: Callable[[int], None]) -> None:
    start, timeout = file.received, huggingface_hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
    headers = build_hf_headers() | {"Range": f"bytes={start}-{file.size - 1}", "Accept-Encoding": "identity"}
    with get_session().stream("GET", file.url, headers=headers, timeout=timeout) as response:
        hf_raise_for_status(response)
        is_rest = response.status_code == HTTPStatus.PARTIAL_CONTENT  # a mirror may ignore the range
        advance(0 if is_rest else -start)
        with file.partial.open("ab" if is_rest else "wb") as partial:
            for piece in response.iter_bytes():
                advance(partial.write(piece))
