"""Opens a bundle, and refuses a damaged one."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import to_json

from common.errors import UserError
from common.validation import describe_faults
from npu.bundle.manifest import (
    DRAFT_PREFIX,
    FORMAT_VERSION,
    MANIFEST_FILE,
    TEMPLATE_FILE,
    VOCABULARY_FILE,
    FileRecord,
    Manifest,
)
from npu.bundle.migration import migrated
from npu.vocabulary import Vocabulary

MAX_MANIFEST_BYTES = 16 << 20
ALWAYS_HASHED_BYTES = 32 << 20  # hashing this much is not noticed


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    identity: str = ""  # the hash of the manifest as stored; empty until there is one
    prefix: str = ""  # that its files' names have in the folder

    def file(self, name: str) -> Path:
        if name not in self.manifest.files:
            raise self.damaged(f"the manifest does not list {self.prefix}{name}")
        return self.folder / (self.prefix + name)

    def draft_model(self) -> "Bundle | None":
        """As a `cpu` bundle of its own, without a tokenizer."""
        whole = self.manifest
        if whole.draft_model is None:
            return None
        files = {
            name.removeprefix(DRAFT_PREFIX): each for name, each in whole.files.items() if name.startswith(DRAFT_PREFIX)
        }
        manifest = Manifest(
            target="cpu", board=whole.board, context=whole.context, files=files, **dict(whole.draft_model)
        )
        return Bundle(self.folder, manifest, self.identity, DRAFT_PREFIX)

    def vocabulary(self) -> Vocabulary:
        try:
            return Vocabulary.model_validate_json(self.file(VOCABULARY_FILE).read_bytes())
        except ValidationError as error:
            raise self.damaged(f"{VOCABULARY_FILE}: {describe_faults(error)}") from error

    def chat_template(self) -> str:
        return self.file(TEMPLATE_FILE).read_bytes().decode()

    def verify(self, hash_up_to: float = float("inf")) -> None:
        """Checks the size of every file, and the hash of each that has at most `hash_up_to` bytes."""
        for name, record in self.manifest.files.items():
            path = self.file(name)
            if not path.is_file():
                raise self.damaged(f"{name} is missing")
            if (size := path.stat().st_size) != record.size:
                raise self.damaged(f"{name} has {size} bytes, not {record.size}")
            if size <= hash_up_to and FileRecord.of(path) != record:
                raise self.damaged(f"{name} does not match its hash")

    def damaged(self, cause: str) -> UserError:
        return _damaged(self.folder, cause)


def open_bundle(folder: Path) -> Bundle:
    path = folder / MANIFEST_FILE
    if not folder.exists():
        raise UserError(f"{folder} does not exist; make a bundle with `edgellm convert`")
    if not path.is_file():
        raise UserError(f"{folder} is not a bundle (no {MANIFEST_FILE}); make one with `edgellm convert`")
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise _damaged(folder, f"{MANIFEST_FILE} is over {MAX_MANIFEST_BYTES} bytes")
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise _damaged(folder, f"{MANIFEST_FILE} is not JSON") from error
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if not isinstance(version, int) or version < 1:
        raise _damaged(folder, f"{MANIFEST_FILE} has no format version")
    if version > FORMAT_VERSION:
        raise UserError(f"{folder} has format version {version}; this edgellm reads up to {FORMAT_VERSION}: upgrade it")
    try:
        bundle = Bundle(folder, Manifest.model_validate(migrated(fields)), _identity(fields))
    except ValidationError as error:
        raise _damaged(folder, f"{MANIFEST_FILE}: {describe_faults(error)}") from error
    bundle.verify(ALWAYS_HASHED_BYTES)
    return bundle


def _identity(stored: object) -> str:
    """Saved prefixes are keyed by it, so it must not depend on this version's fields and defaults."""
    return hashlib.sha256(to_json(stored)).hexdigest()


def _damaged(folder: Path, cause: str) -> UserError:
    return UserError(f"the bundle {folder} is damaged: {cause}; copy or convert it again")
