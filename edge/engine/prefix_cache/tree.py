"""The prefix cache: a radix tree that holds global KV once for each token, and checkpoints at some nodes."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edge.engine.contents import SavedContext
from edge.engine.prefix_cache.ranking import Ranking
from npu.arrays import Indices
from npu.cache.blocks import Checkpoint, KvBlock
from npu.cache.memory import Memory

ENTRY_BYTES = 4096  # for the objects around the arrays, so that tiny entries are bounded too
TOKEN_BITS = 32


def cache_keys(tokens: Sequence[int] | Indices, shared_length: int, conversation: str | None) -> Indices:
    """A named conversation's turns are salted with its name, so that no other client can probe for their text."""
    keys = np.array(tokens, np.int64)
    if conversation is not None:
        keys[shared_length:] |= (int.from_bytes(hashlib.sha256(conversation.encode()).digest()[:4]) >> 1) << TOKEN_BITS
    return keys


@dataclass(eq=False)
class Node:
    keys: Indices
    block: KvBlock
    parent: "Node | None"
    conversation: str | None = None  # the named one that added it
    children: dict[int, "Node"] = field(default_factory=dict)  # by first key, the last used last
    checkpoint: Checkpoint | None = None  # at its end
    uses: int = 0  # as system text and tools

    @property
    def tokens(self) -> Indices:
        return self.keys & ((1 << TOKEN_BITS) - 1)

    @property
    def stop(self) -> int:
        return self.block.stop

    @property
    def start(self) -> int:
        return self.stop - len(self.keys)

    @property
    def nbytes(self) -> int:
        return self.block.nbytes + self.keys.nbytes

    def path(self) -> list["Node"]:
        nodes, node = [], self
        while node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


class PrefixMatch(NamedTuple):
    path: list[Node]
    length: int  # it may end inside the last node

    def blocks(self, start: int, stop: int) -> Iterator[KvBlock]:
        return (node.block.between(start, stop) for node in self.path if node.start < stop and start < node.stop)


class _CheckpointOf(NamedTuple):
    node: Node


_Entry = Node | _CheckpointOf | str  # a string names a rolled conversation


class PrefixCache:
    """Also keeps rolled conversations, whole: they differ from a cold run, so they are no part of the tree."""

    def __init__(self, memory: Memory, budget: int) -> None:
        self.budget = budget
        self.needs_checkpoints = memory.needs_checkpoints
        self._token_bytes = memory.token_bytes + np.dtype(np.int64).itemsize
        self._checkpoint_bytes = memory.checkpoint_bytes
        self._lent = 0
        self.clear()

    def clear(self) -> None:
        self.nbytes = 0
        self.root = Node(np.empty(0, np.int64), KvBlock(0, {}), None)
        self._rolled: dict[str, SavedContext] = {}
        self._sizes: dict[_Entry, int] = {}
        self._ranking: Ranking[_Entry] = Ranking()  # a node always ranks below its parent, so leaves go first

    def nodes(self) -> list[Node]:
        """The first to be evicted first."""
        return [entry for entry in self._ranking if isinstance(entry, Node)]

    def bytes_for(self, length: int) -> int:
        """What a prefix of that many tokens needs."""
        return length * self._token_bytes + self._checkpoint_bytes + 2 * ENTRY_BYTES

    def match(self, keys: Indices) -> PrefixMatch:
        path, node, length = [], self.root, 0
        while length == node.stop < len(keys) and (child := node.children.get(int(keys[length]))):
            path.append(node := child)
            length += common_length(node.keys, keys[length:])
        return PrefixMatch(path, length)

    def restorable(self, match: PrefixMatch) -> list[range]:
        """The lengths from which a prefill can go on."""
        if not self.needs_checkpoints:
            return [range(match.length + 1)]
        checkpoints = (node.checkpoint for node in match.path if node.checkpoint)
        return [range(each.earliest, min(each.stop, match.length) + 1) for each in checkpoints]

    def checkpoint_at(self, match: PrefixMatch, length: int) -> Checkpoint:
        """For a length that is `restorable`."""
        for node in match.path:
            if node.checkpoint and node.checkpoint.earliest <= length <= node.stop:
                self._ranking.touch(_CheckpointOf(node), node.uses)
                return node.checkpoint.until(length)
        return Checkpoint(0, length, {})

    def add(
        self,
        keys: Indices,
        export: Callable[[int, int], KvBlock],
        checkpoint: Callable[[], Checkpoint],
        conversation: str | None,
    ) -> None:
        """Makes the end of `keys` restorable, unless that alone would pass the budget.

        Its entries are booked empty, and filled once others have made room, so that no moment passes the budget.
        """
        if not len(keys) or self.bytes_for(len(keys)) > self.budget:
            return
        match = self.match(keys)
        node = self._node_at_end(match)
        if lacks_block := match.length < len(keys):
            parent = node
            node = Node(keys[match.length :].copy(), KvBlock(len(keys), {}), parent, conversation)
            parent.children[int(node.keys[0])] = node
            self._set_size(node, len(node.keys) * self._token_bytes)
        if lacks_checkpoint := self.needs_checkpoints and not node.checkpoint:
            node.checkpoint = Checkpoint(node.stop, node.stop, {})
            self._set_size(_CheckpointOf(node), self._checkpoint_bytes)
            self._ranking.touch(_CheckpointOf(node))
        self._touch(node)
        try:
            if lacks_block and node in self._sizes:
                node.block = export(match.length, len(keys))
            if lacks_checkpoint and _CheckpointOf(node) in self._sizes:
                node.checkpoint = checkpoint()
                self._set_size(_CheckpointOf(node), node.checkpoint.nbytes)
        except BaseException:
            self._drop(node if lacks_block else _CheckpointOf(node))
            raise

    def count_use(self, keys: Indices, times: int = 1) -> None:
        """Of system text and tools."""
        path = [node for node in self.match(keys).path if node.stop <= len(keys)]
        for node in path:
            node.uses += times
        if path:
            self._touch(path[-1])

    def put_rolled(self, conversation: str, saved: SavedContext) -> None:
        if saved.nbytes <= self.budget:
            self._rolled[conversation] = saved
            self._set_size(conversation, saved.nbytes)
            self._ranking.touch(conversation)
            self.make_room()

    def take_rolled(self, conversation: str) -> SavedContext | None:
        self._forget(conversation)
        return self._rolled.pop(conversation, None)

    def forget_conversation(self, conversation: str) -> None:
        """Its system text and tools stay, since others share them."""
        self.take_rolled(conversation)
        doomed = [each for each in self.nodes() if each.conversation == conversation and each.keys[-1] >> TOKEN_BITS]
        while doomed:
            node = doomed.pop()
            if node.parent and node.parent.children.pop(int(node.keys[0]), None):
                doomed += node.children.values()
                self._forget(node)
                self._forget(_CheckpointOf(node))

    def lend(self, nbytes: int) -> None:
        """Leaves that much of the budget unused, until the next call."""
        self._lent = min(nbytes, self.budget)
        self.make_room()

    def make_room(self, nbytes: int = 0) -> None:
        """Evicts until that much more would fit."""
        while self.nbytes > max(0, self.budget - self._lent - nbytes):
            self._drop(self._ranking.evict())

    def _touch(self, leaf: Node) -> None:
        for node in reversed(leaf.path()):
            assert node.parent
            if node.uses and node.checkpoint:
                self._ranking.touch(_CheckpointOf(node), node.uses)
            self._ranking.touch(node, node.uses)
            node.parent.children[int(node.keys[0])] = node.parent.children.pop(int(node.keys[0]))
        self.make_room()

    def _node_at_end(self, match: PrefixMatch) -> Node:
        """Splits the last node, if the match ends inside it."""
        tail = match.path[-1] if match.path else self.root
        if tail.stop == match.length or not tail.parent:
            return tail
        cut = match.length - tail.start
        block = tail.block.split_off(match.length)
        head = Node(tail.keys[:cut].copy(), block, tail.parent, tail.conversation, uses=tail.uses)
        tail.parent.children[int(head.keys[0])] = head
        tail.keys = tail.keys[cut:].copy()
        tail.parent, head.children[int(tail.keys[0])] = head, tail
        for node in (tail, head):
            self._set_size(node, node.nbytes)
        return head

    def _set_size(self, entry: _Entry, size: int) -> None:
        self.nbytes += size + ENTRY_BYTES - self._sizes.get(entry, 0)
        self._sizes[entry] = size + ENTRY_BYTES

    def _forget(self, entry: _Entry) -> None:
        self.nbytes -= self._sizes.pop(entry, 0)
        self._ranking.discard(entry)

    def _drop(self, entry: _Entry) -> None:
        self._forget(entry)
        if isinstance(entry, str):
            del self._rolled[entry]
        elif isinstance(entry, _CheckpointOf):
            entry.node.checkpoint = None
        elif entry.parent:
            del entry.parent.children[int(entry.keys[0])]
            self._forget(_CheckpointOf(entry))


def common_length(first: Indices, second: Indices) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length
