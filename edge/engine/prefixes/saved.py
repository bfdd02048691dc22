"""Keeps prefixes across restarts. Each file is written once, since the folder is usually on an SD card."""

import contextlib
import hashlib
import logging
from pathlib import Path

import numpy as np

from common.files import PARTIAL, write_private
from edge.engine.prefixes import file_format
from edge.engine.prefixes.file_format import Header, SavedPrefix
from edge.engine.prefixes.store import Node, PrefixStore
from npu.arrays import Indices
from npu.cache.blocks import KvBlock
from npu.cache.memory import Memory
from npu.cache.storage import Rows

log = logging.getLogger(__name__)
LEAST_USES = 2
LEAST_TOKENS = 32  # fewer are read as quickly as loaded
MAX_FILES = 32
SHARED, CONVERSATION = ".prefix", ".conversation"


class SavedPrefixes:
    def __init__(self, folder: Path, store: PrefixStore, cache: Memory, bundle: str, kv: str) -> None:
        self._folder = folder
        self._store = store
        self._cache = cache
        self._bundle = bundle
        self._kv = kv
        self._written: set[Path] = set()  # so that one which had to make room is not written again and again

    def load(self, with_conversations: bool) -> None:
        for path in self._folder.glob("*" + PARTIAL):  # a write that a power cut ended
            with contextlib.suppress(OSError):
                path.unlink()
        for path in self._files():
            if path.suffix == CONVERSATION and not with_conversations:
                continue
            try:
                if path.stat().st_size > self._store.budget:
                    log.warning("passed over the saved prefix %s: it is larger than prefix_cache_mb", path.name)
                    continue
                self._insert(file_format.decode(path.read_bytes(), self._bundle, self._kv, self._cache))
            except (OSError, ValueError) as error:
                log.warning("dropped the saved prefix %s: %s", path.name, str(error).partition("\n")[0])
                with contextlib.suppress(OSError):
                    path.unlink()

    def save_shared(self) -> bool:
        """System text and tools that were used twice. Returns whether anything was written."""
        ends = [node for node in self._store.nodes() if node.uses >= LEAST_USES and self._is_restorable(node)]
        covered = {ancestor for node in ends for ancestor in node.path()[:-1]}
        return any([self._save(node, SHARED) for node in ends if node not in covered])  # noqa: C419

    def save_conversations(self) -> None:
        latest = {node.conversation: node for node in self._store.nodes() if node.conversation and not node.children}
        ends = [node for node in latest.values() if self._is_restorable(node)][-MAX_FILES // 2 :]
        for path in set(self._folder.glob("*" + CONVERSATION)) - {self._path(node, CONVERSATION) for node in ends}:
            with contextlib.suppress(OSError):
                path.unlink()
        for node in ends:
            self._save(node, CONVERSATION)

    def _is_restorable(self, node: Node) -> bool:
        return node.stop >= LEAST_TOKENS and (node.snapshot is not None or not self._cache.has_rings)

    def _path(self, node: Node, suffix: str) -> Path:
        key = repr((self._bundle, self._kv, file_format.FIRST_LINE)).encode() + _tokens(node).tobytes()
        return self._folder / (hashlib.sha256(key).hexdigest()[:32] + suffix)

    def _save(self, node: Node, suffix: str) -> bool:
        path = self._path(node, suffix)
        if path in self._written or path.exists():
            return False
        nodes = node.path()
        shared = [each for each in nodes if each.uses]
        later = [each for each in nodes if not each.uses and each.snapshot]
        # The end, and what it takes to pin a conversation's prefix on the way there.
        snapshots = [each.snapshot for each in dict.fromkeys([*shared[-1:], *later[:1], node]) if each.snapshot]
        header = Header(
            bundle=self._bundle,
            kv=self._kv,
            shared_length=shared[-1].stop if shared else 0,
            conversation=node.conversation if suffix == CONVERSATION else None,
            snapshots=tuple(snapshot.stop for snapshot in snapshots),
        )
        layers = {
            layer: Rows(*(np.concatenate([each.block.layers[layer][part] for each in nodes], 1) for part in (0, 1)))
            for layer in node.block.layers
        }
        prefix = SavedPrefix(header, _tokens(node), KvBlock(node.stop, layers), snapshots)
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            write_private(path, file_format.encode(prefix))
            self._written.add(path)
            self._make_room()
        except OSError as error:
            log.warning("cannot save a prefix in %s: %s", self._folder, error.strerror)
        return True

    def _insert(self, prefix: SavedPrefix) -> None:
        header, snapshots = prefix.header, {snapshot.stop: snapshot for snapshot in prefix.snapshots}

        def export(start: int, stop: int) -> KvBlock:
            return prefix.global_layers.between(start, stop).copy()

        for stop in sorted(snapshots if self._cache.has_rings else {header.shared_length, len(prefix.tokens)}):
            self._store.add(prefix.tokens[:stop], export, lambda: snapshots[stop], header.conversation)  # noqa: B023
        for node in self._store.match(prefix.tokens[: header.shared_length]).path:
            node.uses = max(node.uses, 1 if header.conversation else LEAST_USES)

    def _files(self) -> list[Path]:
        """The oldest first."""
        return sorted(filter(Path.is_file, self._folder.glob("*")), key=lambda path: path.stat().st_mtime_ns)

    def _make_room(self) -> None:
        files = self._files()
        while len(files) > MAX_FILES or sum(path.stat().st_size for path in files) > self._store.budget:
            files.pop(0).unlink()


def _tokens(node: Node) -> Indices:
    return np.concatenate([each.tokens for each in node.path()])
