"""Text to token ids, and ids to bytes."""

import re
from collections.abc import Iterable
from typing import Any

from edge.text.bpe import CHARACTER_OF_BYTE, Bpe
from npu.vocabulary import Vocabulary

SPACE_MARK = "▁"
BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
BYTE_OF_CHARACTER = {character: byte for byte, character in CHARACTER_OF_BYTE.items()}


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._bpe = Bpe(vocabulary)
        self.vocabulary = vocabulary.without_merges()
        tokens = vocabulary.tokens
        self.control_ids = frozenset(vocabulary.control_ids)
        self._controls = {tokens[index]: index for index in vocabulary.control_ids}
        self._literals = {tokens[index].replace(SPACE_MARK, " "): index for index in vocabulary.literal_ids}
        self._added_text = {index: text for text, index in (self._controls | self._literals).items()}
        self._control_pattern = re.compile(f"({_any_of(self._controls)})")
        self._control_start = re.compile(f"(?={_any_of(self._controls)})(.)", re.DOTALL)
        self._literal_pattern = re.compile(f"({_any_of(self._literals)})")

    def prepare(self) -> None:
        """Does now what a long text, or many short ones, would have to wait for."""
        self._bpe.prepare()

    def shield(self, text: str, guard: str) -> str:
        """Breaks up the markup in `text` with `guard`, which `encode` takes out again."""
        return self._control_start.sub(lambda match: match[1] + guard, text)

    def encode(self, text: str, guard: str = "") -> list[int]:
        """Markup becomes its tokens, unless it was shielded. No BOS is added."""
        ids: list[int] = []
        for index, piece in enumerate(self._control_pattern.split(text)):
            if index % 2:
                ids.append(self._controls[piece])
                continue
            if ids and ids[-1] in self.vocabulary.strip_after_ids:
                piece = piece.lstrip()
            ids += self.encode_plain(piece.replace(guard, "") if guard else piece)
        return ids

    def encode_plain(self, text: str, is_continuation: bool = False) -> list[int]:
        """A continuation gets no space before it."""
        prefix = " " if self.vocabulary.space_prefix and not is_continuation else ""
        ids: list[int] = []
        for index, piece in enumerate(self._literal_pattern.split(text)):
            if index % 2:
                ids.append(self._literals[piece])
            elif piece:
                if not self.vocabulary.byte_level:
                    piece = (prefix + piece).replace(" ", SPACE_MARK)
                ids += self._bpe.encode(piece)
        return ids

    def markup_id(self, markup: str) -> int | None:
        return self._controls.get(markup)

    def split_markup(self, text: str) -> list[str]:
        """Cuts `text` before each piece of markup. The parts encode to the same tokens as the whole."""
        first, *rest = self._control_pattern.split(text)
        return [first, *(markup + plain for markup, plain in zip(rest[::2], rest[1::2], strict=True))]

    def piece(self, token: int) -> bytes:
        if token in self._added_text:
            return self._added_text[token].encode()
        text = self.vocabulary.tokens[token]
        if self.vocabulary.byte_level:
            return b"".join(bytes([BYTE_OF_CHARACTER[c]]) if c in BYTE_OF_CHARACTER else c.encode() for c in text)
        byte = BYTE_TOKEN.fullmatch(text)
        return bytes.fromhex(byte[1]) if byte else text.replace(SPACE_MARK, " ").encode()


def _any_of(words: Iterable[str]) -> str:
    """A pattern for the longest of the words, as a trie, since there can be thousands that begin alike."""
    trie: dict[str, Any] = {}
    for word in filter(None, words):
        node = trie
        for character in word:
            node = node.setdefault(character, {})
        node[""] = {}

    def pattern(node: dict[str, Any]) -> str:
        branches = [re.escape(key) + pattern(node[key]) if key else "" for key in sorted(node, reverse=True)]
        return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"

    return pattern(trie) if trie else "(?!)"
