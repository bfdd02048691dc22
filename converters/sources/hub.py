"""Resolves `hf:OWNER/REPO[:QUANT]` through the Hugging Face hub and its local cache."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path

import huggingface_hub
import safetensors
from huggingface_hub import get_session, hf_raise_for_status
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from common.errors import UserError
from converters.progress import Progress
from converters.reading.header import HeaderCutShort, read_gguf
from converters.reading.model_file import ModelFile, open_model_file
from converters.sources import checkpoint
from converters.sources.checkpoint_tokenizer import read_json
from converters.sources.checkpoint_vision import PROCESSOR_FILE, has_projector
from converters.sources.download import RemoteFile, download, link
from converters.sources.file_names import choose_assistant, choose_gguf, choose_projector, is_model_gguf

REFERENCE = re.compile(r"hf:/*(?P<repository>[\w.-]+/[\w.-]+)(?::(?P<quant>[\w./-]+))?")
FIRST_FETCH_BYTES = 1 << 20
MAX_HEADER_BYTES = 256 << 20  # the largest vocabularies take 16 MB


@contextmanager
def fetch(
    reference: str, scratch_parent: Path, progress: Progress, resumes: bool = False, is_drafter: bool = False
) -> Iterator[Path]:
    """Yields a GGUF file. One that was imported from safetensors lasts until the block ends.

    With `resumes`, weights that the hub's cache lacks go to `scratch_parent` instead, and the caller deletes them.
    With `is_drafter`, an assistant is preferred to the model beside which it lies.
    """

    def get(names: list[str]) -> list[Path]:
        return _gather(repository, names, scratch_parent, progress) if resumes else _download(repository, names)

    repository, quant = _parse(reference)
    files = _list_files(repository)
    if is_drafter and (assistant := choose_assistant(files, quant)):
        yield get([assistant])[0]
        return
    if _has_gguf(files):
        yield get(choose_gguf(files, quant))[0]
        return
    weights, tensor_type = _weight_files(repository, files), checkpoint.tensor_type(quant)
    side_files = [name for name in files if name in checkpoint.SIDE_FILES]
    checkpoint.read_config(_download(repository, side_files)[0].parent)  # refuses another architecture in good time
    folder = get([*side_files, *weights])[0].parent
    scratch_parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".edgellm-import-", dir=scratch_parent) as scratch:
        path = Path(scratch, "imported.gguf")
        checkpoint.import_checkpoint(folder, path, repository, tensor_type, progress)
        yield path


def fetch_header(reference: str) -> ModelFile:
    """The model's metadata and its tensors' shapes, without a download of its weights."""
    repository, quant = _parse(reference)
    files = _list_files(repository)
    with tempfile.TemporaryDirectory() as scratch:
        if _has_gguf(files):
            paths = [_gguf_header(repository, name, Path(scratch)) for name in choose_gguf(files, quant)]
            return open_model_file(paths[0], is_header_only=True)
        weights, tensor_type = _weight_files(repository, files), checkpoint.tensor_type(quant)
        config = checkpoint.read_config(_download(repository, ["config.json"])[0].parent)
        shapes = {tensor: shape for name in weights for tensor, shape in _safetensors_shapes(repository, name).items()}
        checkpoint.import_header(config, shapes, Path(scratch, "imported.gguf"), repository, tensor_type)
        return open_model_file(Path(scratch, "imported.gguf"), is_header_only=True)


def fetch_assistant_header(reference: str) -> ModelFile:
    repository, quant = _parse(reference)
    if not (name := choose_assistant(_list_files(repository), quant)):
        raise UserError(f"{repository} has no assistant")
    with tempfile.TemporaryDirectory() as scratch:
        return open_model_file(_gguf_header(repository, name, Path(scratch)), is_header_only=True)


@contextmanager
def fetch_projector(
    reference: str, scratch_parent: Path, progress: Progress, resumes: bool = False, is_exact: bool = False
) -> Iterator[Path]:
    """As `fetch`, for a repository that has a projector's header. With `is_exact`, floats are preferred."""

    def get(names: list[str], folder: Path) -> list[Path]:
        return _gather(repository, names, folder, progress) if resumes else _download(repository, names)

    repository, quant = _parse(reference)
    files = _list_files(repository)
    if name := choose_projector(files, is_exact):
        yield get([name], scratch_parent / "mmproj")[0]  # a download clears its folder of all others
        return
    folder = get(["config.json", PROCESSOR_FILE, *_weight_files(repository, files)], scratch_parent)[0].parent
    scratch_parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".edgellm-import-", dir=scratch_parent) as scratch:
        path = Path(scratch, "mmproj.gguf")
        checkpoint.import_projector(folder, path, repository, checkpoint.projector_type(quant, is_exact), progress)
        yield path


def fetch_projector_header(reference: str) -> ModelFile | None:
    """None if the repository has no projector, or none that can be imported."""
    repository, quant = _parse(reference)
    files = _list_files(repository)
    with tempfile.TemporaryDirectory() as scratch:
        if name := choose_projector(files):
            return open_model_file(_gguf_header(repository, name, Path(scratch)), is_header_only=True)
        if _has_gguf(files) or not has_projector(read_json(_download(repository, ["config.json"])[0])):
            return None
        config = checkpoint.read_projector_config(_download(repository, [PROCESSOR_FILE])[0].parent)
        weights, path = _weight_files(repository, files), Path(scratch, "mmproj.gguf")
        shapes = {tensor: shape for each in weights for tensor, shape in _safetensors_shapes(repository, each).items()}
        checkpoint.import_header(config, shapes, path, repository, checkpoint.projector_type(quant))
        return open_model_file(path, is_header_only=True)


def _parse(reference: str) -> tuple[str, str | None]:
    named = REFERENCE.fullmatch(reference.strip())
    if not named:
        raise UserError(f"{reference!r} is not a hub reference; write hf:OWNER/REPO or hf:OWNER/REPO:QUANT")
    return named["repository"], None if named["quant"] == "latest" else named["quant"]


def _has_gguf(files: list[str]) -> bool:
    return any(map(is_model_gguf, files))


def _weight_files(repository: str, files: list[str]) -> list[str]:
    weights = [name for name in files if checkpoint.WEIGHT_FILES.fullmatch(name)]
    if not weights or "config.json" not in files:
        raise UserError(f"{repository} has no language model, in GGUF or safetensors; name a GGUF repository of one")
    return weights


def _gguf_header(repository: str, name: str, folder: Path) -> Path:
    """A file with at least the header. Only parsing tells a header's length, so what is fetched doubles."""
    path, size = folder / Path(name).name, FIRST_FETCH_BYTES
    if cached := _cached(repository, name):
        path.symlink_to(cached.absolute())
        return path
    start = b""
    while True:
        start += _fetch_range(repository, name, len(start), size)
        path.write_bytes(start)
        if len(start) < size:
            return path
        with suppress(HeaderCutShort):
            read_gguf(path, is_header_only=True)
            return path
        if (size := 2 * size) > MAX_HEADER_BYTES:
            raise UserError(f"the header of {name} is longer than {MAX_HEADER_BYTES >> 20} MiB; choose another file")


def _fetch_range(repository: str, name: str, start: int, stop: int) -> bytes:
    url = huggingface_hub.hf_hub_url(repository, name)
    headers = build_hf_headers() | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    timeout = huggingface_hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
    with _hub_errors(repository), get_session().stream("GET", url, headers=headers, timeout=timeout) as response:
        hf_raise_for_status(response)
        first = start if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0  # a mirror may ignore the range
        return next(response.iter_bytes(stop - first), b"")[start - first :]


def _safetensors_shapes(repository: str, name: str) -> dict[str, list[int]]:
    with _hub_errors(repository):
        if cached := _cached(repository, name):
            with safetensors.safe_open(cached, "numpy") as file:
                return {key: file.get_slice(key).get_shape() for key in file.offset_keys()}
        tensors = huggingface_hub.parse_safetensors_file_metadata(repository, name).tensors
        return {key: tensor.shape for key, tensor in tensors.items()}


def _cached(repository: str, name: str) -> Path | None:
    found = huggingface_hub.try_to_load_from_cache(repository, name)
    return Path(found) if isinstance(found, str) else None


def _list_files(repository: str) -> list[str]:
    try:
        with _hub_errors(repository):
            return huggingface_hub.list_repo_files(repository)
    except UserError:
        snapshots = Path(huggingface_hub.constants.HF_HUB_CACHE, "models--" + repository.replace("/", "--"))
        if not (snapshots / "refs/main").exists():
            raise
    # Offline, an earlier download serves.
    folder = snapshots / "snapshots" / (snapshots / "refs/main").read_text().strip()
    return [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]


def _download(repository: str, names: list[str]) -> list[Path]:
    with _hub_errors(repository):
        return [Path(huggingface_hub.hf_hub_download(repository, name)) for name in names]


def _gather(repository: str, names: list[str], folder: Path, progress: Progress) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    cached = {name: _cached(repository, name) for name in names}
    for name, path in cached.items():
        if path:
            link(folder / Path(name).name, path)
    with _hub_errors(repository):
        if missing := [RemoteFile.of(repository, name, folder) for name in names if not cached[name]]:
            download(missing, folder, progress)
    return [folder / Path(name).name for name in names]


@contextmanager
def _hub_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except GatedRepoError as error:
        raise UserError(f"{repository} is gated; accept its terms on huggingface.co and set HF_TOKEN") from error
    except RepositoryNotFoundError as error:
        raise UserError(f"the hub has no repository {repository}; check the name, or set HF_TOKEN") from error
    except Exception as error:  # the hub client passes on its HTTP library's own exceptions
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise UserError(f"cannot fetch {repository}: {cause:.160}; check the name, the network and the disk") from error
