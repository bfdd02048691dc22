"""Resolves `hf:OWNER/REPO[:QUANT]` through the Hugging Face hub and its local cache."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from common.errors import UserError
from converters.progress import Progress
from converters.reading.model_file import PART_NAME
from converters.sources import checkpoint

REFERENCE = re.compile(r"hf:(?P<repository>[\w.-]+/[\w.-]+)(?::(?P<quant>[\w.-]+))?")
PREFERRED_QUANTS = ("Q4_K_M", "Q4_0", "Q8_0")
COMPANIONS = re.compile(r"mmproj|imatrix", re.IGNORECASE)  # GGUF files that are not language models
WEIGHT_FILES = re.compile(r"model(-\d+-of-\d+)?\.safetensors")


@contextmanager
def fetch(reference: str, scratch_parent: Path, progress: Progress) -> Iterator[Path]:
    """Yields a GGUF file. One that was imported from safetensors lasts until the block ends."""
    named = REFERENCE.fullmatch(reference)
    if not named:
        raise UserError(f"{reference!r} is not a hub reference; write hf:OWNER/REPO or hf:OWNER/REPO:QUANT")
    repository, quant = named["repository"], named["quant"]
    files = _list_files(repository)
    if models := [name for name in files if name.endswith(".gguf") and not COMPANIONS.search(name)]:
        yield _download(repository, choose_gguf(models, quant))[0]
        return
    weights = [name for name in files if WEIGHT_FILES.fullmatch(name)]
    if not weights or "config.json" not in files:
        raise UserError(f"{repository} has neither GGUF nor safetensors weights; name a GGUF repository")
    tensor_type = checkpoint.tensor_type(quant)
    folder = _download(repository, [name for name in files if name in checkpoint.SIDE_FILES])[0].parent
    checkpoint.read_config(folder)  # refuses another architecture before the large download
    _download(repository, weights)
    scratch_parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".edgellm-import-", dir=scratch_parent) as scratch:
        path = Path(scratch, "imported.gguf")
        checkpoint.import_checkpoint(folder, path, repository, tensor_type, progress)
        yield path


def choose_gguf(files: list[str], quant: str | None) -> list[str]:
    """The file with this quantisation, or all its parts."""
    models: dict[str, list[str]] = {}
    for name in sorted(files):
        part = PART_NAME.fullmatch(name)
        models.setdefault(part["stem"] if part else name.removesuffix(".gguf"), []).append(name)
    if quant is None and len(models) == 1:
        return next(iter(models.values()))
    for wanted in [quant] if quant else PREFERRED_QUANTS:
        ending = re.compile(rf"(^|[-./]|(?<!Q\d)_){re.escape(wanted.removesuffix('.gguf'))}$", re.IGNORECASE)
        if matches := [stem for stem in models if ending.search(stem)]:
            return models[min(matches, key=len)]
    offered = ", ".join(sorted({re.split(r"[-./]", stem)[-1] for stem in models}))
    raise UserError(f"the repository has no {quant or 'usual'} file; end the name with a colon and one of {offered}")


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


@contextmanager
def _hub_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except GatedRepoError as error:
        raise UserError(f"{repository} is gated; accept its terms on huggingface.co and set HF_TOKEN") from error
    except RepositoryNotFoundError as error:
        raise UserError(f"the hub has no repository {repository}; check the name, or set HF_TOKEN") from error
    except Exception as error:  # the hub client passes on its HTTP library's own exceptions
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise UserError(f"cannot fetch {repository}: {cause:.160}; check the name, the network and the disk") from error
