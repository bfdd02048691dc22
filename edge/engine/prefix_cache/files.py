"""Saves and restores the prefix cache. Each file is written once, since the folder is usually on an SD card."""

import contextlib
import hashlib
import logging
from functools import partial
from pathlib import Path

import numpy as np

from common.files import PARTIAL, remove_for_good, write_private
from edge.engine.prefix_cache import file_format
from edge.engine.prefix_cache.file_format import ForeignPrefix, Header, SavedPrefix
from edge.engine.prefix_cache.tree import Node, PrefixCache, cache_keys
from npu.arrays import Indices
from npu.cache.memory import Memory

log = logging.getLogger(__name__)
LEAST_USES = 2
LEAST_TOKENS = 32  # fewer are prefilled as quickly as loaded
MAX_FILES = 32
SHARED, CONVERSATION = ".prefix", ".conversation"


class PrefixFiles:
    """Other bundles' files share the folder and its budget. Those that were last loaded longest ago make room."""

    def __init__(self, folder: Path, budget: int, cache: PrefixCache, memory: Memory, bundle: str, kv: str) -> None:
        self._folder = folder
        self._budget = budget
        self._cache = cache
        self._memory = memory
        self._bundle = bundle
        self._kv = kv
        self._own: set[Path] = set()  # also those that had to make room, so that none is written again and again

    def load(self, with_conversations: bool) -> None:
        for path in self._folder.glob("*" + PARTIAL):  # a write that a power cut ended
            _remove(path)
        for path in self._files():
            if path.suffix == CONVERSATION and not with_conversations:
                continue
            try:
                if path.stat().st_size > self._cache.budget:
                    log.warning("passed over the saved prefix %s: it is larger than prefix_cache_mb", path.name)
                    continue
                with path.open("rb") as file:
                    self._insert(SavedPrefix(file, self._bundle, self._kv, self._memory))
            except ForeignPrefix as error:
                log.info("passed over the saved prefix %s: %s", path.name, error)
            except (OSError, ValueError) as error:
                log.warning("dropped the saved prefix %s: %s", path.name, str(error).partition("\n")[0])
                _remove(path)
            else:
                self._own.add(path)
                with contextlib.suppress(OSError):
                    path.touch()

    def save_shared(self) -> bool:
        """Saves system text and tools that were used twice. Returns whether anything was written."""
        ends = [node for node in self._cache.nodes() if node.uses >= LEAST_USES and self._is_restorable(node)]
        covered = {ancestor for node in ends for ancestor in node.path()[:-1]}
        return any([self._save(node, SHARED) for node in ends if node not in covered])  # noqa: C419

    def save_conversations(self) -> None:
        latest = {node.conversation: node for node in self._cache.nodes() if node.conversation and not node.children}
        ends = [node for node in latest.values() if self._is_restorable(node)][-MAX_FILES // 2 :]
        for path in self._own - {self._path(node, CONVERSATION) for node in ends}:
            if path.suffix == CONVERSATION:
                self._own.remove(path)
                _remove(path)
        for node in ends:
            self._save(node, CONVERSATION)

    def remove_conversation(self, name: str) -> None:
        """Also the files that were saved for other bundles. Raises OSError if one stays."""
        for path in self._folder.glob("*" + CONVERSATION):
            if _conversation_in(path) == name:
                remove_for_good(path)
                self._own.discard(path)

    def _is_restorable(self, node: Node) -> bool:
        return node.stop >= LEAST_TOKENS and (node.checkpoint is not None or not self._cache.needs_checkpoints)

    def _path(self, node: Node, suffix: str) -> Path:
        key = repr((self._bundle, self._kv, file_format.FIRST_LINE)).encode()
        key += b"".join(each.keys.tobytes() for each in node.path())
        return self._folder / (hashlib.sha256(key).hexdigest()[:32] + suffix)

    def _save(self, node: Node, suffix: str) -> bool:
        path = self._path(node, suffix)
        if path in self._own or path.exists():
            return False
        nodes = node.path()
        shared = [each for each in nodes if each.uses]
        later = [each for each in nodes if not each.uses and each.checkpoint]
        # What it takes to pin a conversation's prefix, its last prompt's end, and its own.
        kept = dict.fromkeys([*shared[-1:], *later[:1], *later[-2:], node])
        checkpoints = [each.checkpoint for each in kept if each.checkpoint]
        header = Header(
            bundle=self._bundle,
            kv=self._kv,
            shared_length=_unsalted_length(nodes) if suffix == CONVERSATION else node.stop,
            conversation=node.conversation if suffix == CONVERSATION else None,
            snapshots=tuple(checkpoint.stop for checkpoint in checkpoints),
        )
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            write_private(path, file_format.encode(header, _tokens(nodes), [each.block for each in nodes], checkpoints))
            self._own.add(path)
            self._make_room()
        except OSError as error:
            log.warning("cannot save a prefix in %s: %s", self._folder, error.strerror)
        return True

    def _insert(self, prefix: SavedPrefix) -> None:
        header = prefix.header
        keys = cache_keys(prefix.tokens, header.shared_length, header.conversation)
        for stop in sorted(header.snapshots if self._cache.needs_checkpoints else {header.shared_length, len(keys)}):
            self._cache.add(keys[:stop], prefix.block, partial(prefix.checkpoint, stop), header.conversation)
        self._cache.count_use(keys[: header.shared_length], 1 if header.conversation else LEAST_USES)

    def _files(self) -> list[Path]:
        """The oldest first."""
        return sorted(filter(Path.is_file, self._folder.glob("*")), key=lambda path: path.stat().st_mtime_ns)

    def _make_room(self) -> None:
        files = self._files()
        while len(files) > MAX_FILES or sum(path.stat().st_size for path in files) > self._budget:
            files.pop(0).unlink()


def _conversation_in(path: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:  # `load` drops a damaged one
        return file_format.read_header(file).conversation
    return None


def _tokens(nodes: list[Node]) -> Indices:
    return np.concatenate([node.tokens for node in nodes])


def _unsalted_length(nodes: list[Node]) -> int:
    return sum(int(np.count_nonzero(node.keys == node.tokens)) for node in nodes)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
