"""Finds the GGUF files that Ollama has downloaded. It only reads Ollama's folders."""

import contextlib
import os
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

MODEL_LAYER = "application/vnd.ollama.image.model"
SYSTEM_FOLDERS = ("/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama")


class _Layer(BaseModel):
    media_type: str = Field(alias="mediaType")
    digest: str = Field(pattern=r"^sha256:[0-9a-f]{64}$")


class _Manifest(BaseModel):
    layers: list[_Layer]


def find_model(name: str) -> Path | None:
    return downloaded_models().get(name.lower().removesuffix(":latest"))


def downloaded_models() -> dict[str, Path]:
    """By the names that Ollama shows, in small letters and without `:latest`."""
    named = os.environ.get("OLLAMA_MODELS")
    models = {}
    for folder in [Path(named)] if named else [*map(Path, SYSTEM_FOLDERS), Path.home() / ".ollama/models"]:
        with contextlib.suppress(OSError):  # another user's
            for manifest in sorted(folder.glob("manifests*/*/*/*/*")):
                if blob := _model_blob(folder, manifest):
                    models[_name(*manifest.parts[-4:])] = blob
    return models


def _name(host: str, owner: str, model: str, tag: str) -> str:
    place = [host, owner] if "ollama" not in host else [] if owner == "library" else [owner]
    return "/".join([*place, f"{model}:{tag}"]).lower().removesuffix(":latest")


def _model_blob(folder: Path, manifest: Path) -> Path | None:
    with contextlib.suppress(OSError, ValidationError):
        for layer in _Manifest.model_validate_json(manifest.read_bytes()).layers:
            blob = folder / "blobs" / layer.digest.replace(":", "-")
            if layer.media_type == MODEL_LAYER and blob.is_file():
                return blob
    return None
