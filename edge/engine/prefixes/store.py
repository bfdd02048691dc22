"""A tree of token prefixes. Global KV is held once for each token, and the window rings as snapshots at some nodes."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from npu.arrays import Indices
from npu.cache.blocks import CacheState, KvBlock
from npu.cache.memory import Memory

ENTRY_BYTES = 4096  # for the objects around the arrays, so that tiny entries are bounded too


@dataclass(eq=False)
class Node:
    tokens: Indices
    block: KvBlock  # the global layers' entries for those tokens
    parent: "Node | None"
    conversation: str | None = None  # the named one that added it
    children: dict[int, "Node"] = field(default_factory=dict)  # by first token, the last used last
    snapshot: KvBlock | None = None  # the rings at its end
    uses: int = 0  # as system text and tools

    @property
    def stop(self) -> int:
        return self.block.stop

    @property
    def start(self) -> int:
        return self.stop - len(self.tokens)

    @property
    def nbytes(self) -> int:
        return self.block.nbytes + self.tokens.nbytes

    def path(self) -> list["Node"]:
        nodes, node = [], self
        while node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


class Match(NamedTuple):
    path: list[Node]
    length: int  # it may end inside the last node

    def blocks(self, start: int, stop: int) -> Iterator[KvBlock]:
        return (node.block.between(start, stop) for node in self.path if node.start < stop and start < node.stop)


class Parked(NamedTuple):
    """A rolled conversation. It differs from a cold run, so it is no part of the tree."""

    tokens: list[int]
    state: CacheState
    checkpoint: KvBlock | None


class _Snapshot(NamedTuple):
    node: Node


class PrefixStore:
    def __init__(self, cache: Memory, budget: int) -> None:
        self.budget = budget
        self.nbytes = 0
        self.root = Node(np.empty(0, np.int64), KvBlock(0, {}), None)
        self._cache = cache
        self._parked: dict[str, Parked] = {}
        # Sizes, the least recently used first. A node always comes before its parent, so leaves go first.
        self._entries: OrderedDict[Node | _Snapshot | str, int] = OrderedDict()

    def clear(self) -> None:
        self.nbytes = 0
        for collection in (self.root.children, self._parked, self._entries):
            collection.clear()

    def nodes(self) -> list[Node]:
        return [entry for entry in self._entries if isinstance(entry, Node)]

    def match(self, tokens: Indices) -> Match:
        path, node, length = [], self.root, 0
        while length == node.stop < len(tokens) and (child := node.children.get(int(tokens[length]))):
            path.append(node := child)
            length += common_length(node.tokens, tokens[length:])
        return Match(path, length)

    def restorable(self, match: Match, limit: int) -> tuple[int, KvBlock]:
        """The last position of the match, up to `limit`, for which there are rings; and those rings."""
        for node in reversed(match.path):
            position = min(limit, match.length, node.stop)
            if not self._cache.has_rings:
                return position, KvBlock(position, {})
            if node.snapshot and self._cache.earliest_position(node.snapshot) <= position:
                self._entries.move_to_end(_Snapshot(node))
                return position, node.snapshot.between(0, position)
        return 0, KvBlock(0, {})

    def add(
        self,
        tokens: Indices,
        export: Callable[[int, int], KvBlock],
        snapshot: Callable[[], KvBlock],
        conversation: str | None,
    ) -> None:
        """Makes the end of `tokens` restorable, unless that alone would pass the budget."""
        if not (len(tokens) and self.budget):
            return
        match = self.match(tokens)
        node = self._node_at_end(match)
        if match.length < len(tokens):
            if len(tokens) * export(len(tokens) - 1, len(tokens)).nbytes > self.budget:
                self.touch(node)
                return
            parent = node
            node = Node(tokens[match.length :].copy(), export(match.length, len(tokens)), parent, conversation)
            parent.children[int(node.tokens[0])] = node
            self._enter(node, node.nbytes)
        if self._cache.has_rings and not node.snapshot:
            node.snapshot = snapshot()
            self._enter(_Snapshot(node), node.snapshot.nbytes)
        self.touch(node)

    def touch(self, leaf: Node) -> None:
        for node in reversed(leaf.path()):
            assert node.parent
            self._entries.move_to_end(node)
            node.parent.children[int(node.tokens[0])] = node.parent.children.pop(int(node.tokens[0]))
            if node.uses and node.snapshot:
                self._entries.move_to_end(_Snapshot(node))
        self._evict()

    def park(self, conversation: str, parked: Parked) -> None:
        size = parked.state.nbytes + (parked.checkpoint.nbytes if parked.checkpoint else 0) + 40 * len(parked.tokens)
        if size <= self.budget:
            self._parked[conversation] = parked
            self._enter(conversation, size)
            self._evict()

    def unpark(self, conversation: str) -> Parked | None:
        self.nbytes -= self._entries.pop(conversation, 0)
        return self._parked.pop(conversation, None)

    def _node_at_end(self, match: Match) -> Node:
        """Splits the last node, if the match ends inside it."""
        tail = match.path[-1] if match.path else self.root
        if tail.stop == match.length or not tail.parent:
            return tail
        cut = match.length - tail.start
        block = tail.block.between(0, match.length).copy()
        head = Node(tail.tokens[:cut].copy(), block, tail.parent, tail.conversation, uses=tail.uses)
        tail.parent.children[int(head.tokens[0])] = head
        tail.tokens, tail.block = tail.tokens[cut:].copy(), tail.block.between(match.length, tail.stop).copy()
        tail.parent, head.children[int(tail.tokens[0])] = head, tail
        for node in (tail, head):
            self._enter(node, node.nbytes)
        return head

    def _enter(self, entry: Node | _Snapshot | str, size: int) -> None:
        self.nbytes += size + ENTRY_BYTES - self._entries.get(entry, 0)
        self._entries[entry] = size + ENTRY_BYTES

    def _evict(self) -> None:
        while self.nbytes > self.budget:
            entry, size = self._entries.popitem(last=False)
            self.nbytes -= size
            if isinstance(entry, str):
                del self._parked[entry]
            elif isinstance(entry, _Snapshot):
                entry.node.snapshot = None
            elif entry.parent:
                del entry.parent.children[int(entry.tokens[0])]
                self.nbytes -= self._entries.pop(_Snapshot(entry), 0)


def common_length(first: Indices, second: Indices) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length
