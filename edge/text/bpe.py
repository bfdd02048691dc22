"""Byte-pair merging, by the `tokenizers` library.

Building its model takes seconds for a large vocabulary. A text can only ever use tokens that are parts of it, so a few
short texts are served, with the same result, by models of just those tokens.
"""

from collections.abc import Iterable
from itertools import compress, count

import tokenizers
from tokenizers import models, pre_tokenizers

from common.errors import UserError
from common.process import release_freed_memory
from npu.vocabulary import Vocabulary

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SHIFTED = [byte for byte in range(256) if byte not in _PRINTABLE]
CHARACTER_OF_BYTE = {byte: chr(byte) for byte in _PRINTABLE} | {byte: chr(256 + i) for i, byte in enumerate(_SHIFTED)}
FALLBACK_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
MAX_EXCERPTS = 16
MAX_EXCERPT_PARTS = 500_000


class Bpe:
    """It is given no markup, so no text can merge into any."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._longest = max(map(len, vocabulary.tokens), default=0)
        self._excerpts = 0
        self._whole: tokenizers.CompiledTokenizer | None = None

    def prepare(self) -> tokenizers.CompiledTokenizer:
        """Builds the whole model, which makes every later text quick."""
        if self._whole is None:
            vocabulary = self._vocabulary
            self._whole = self._build(self._ids(range(len(vocabulary.tokens))), vocabulary.merges)
            self._vocabulary = vocabulary.without_merges()
            del vocabulary
            release_freed_memory()  # the build leaves hundreds of megabytes in the heap
        return self._whole

    def encode(self, text: str) -> list[int]:
        spelt = text.encode().decode("latin-1").translate(CHARACTER_OF_BYTE) if self._vocabulary.byte_level else text
        if self._whole or self._excerpts == MAX_EXCERPTS or len(spelt) * self._longest > MAX_EXCERPT_PARTS:
            return self.prepare().encode(text, add_special_tokens=False).ids
        self._excerpts += 1
        parts = {spelt[start : start + size] for start in range(len(spelt)) for size in range(1, self._longest + 1)}
        parts.update(FALLBACK_TOKENS, CHARACTER_OF_BYTE.values())
        ids = self._ids(compress(count(), map(parts.__contains__, self._vocabulary.tokens)))
        joints = {f"{token[:cut]} {token[cut:]}" for token in ids for cut in range(1, len(token))}
        excerpt = self._build(dict(zip(ids, count())), filter(joints.__contains__, self._vocabulary.merges))
        real_ids = list(ids.values())
        return [real_ids[index] for index in excerpt.encode(text, add_special_tokens=False).ids]

    def _ids(self, indices: Iterable[int]) -> dict[str, int]:
        tokens, controls = self._vocabulary.tokens, set(self._vocabulary.control_ids)
        return {tokens[index]: index for index in indices if index not in controls}

    def _build(self, ids: dict[str, int], merges: Iterable[str]) -> tokenizers.CompiledTokenizer:
        pairs = []
        for merge in merges:
            cut = merge.find(" ", 1)
            left, right = merge[:cut], merge[cut + 1 :]
            if left + right in ids and left in ids and right in ids:
                pairs.append((left, right))
        vocabulary = self._vocabulary
        byte_level = vocabulary.byte_level
        try:
            model = models.BPE(
                ids, pairs, byte_level=byte_level, byte_fallback=not byte_level, ignore_merges=vocabulary.whole_words
            )
            tokenizer = tokenizers.Tokenizer(model)
            if vocabulary.split_patterns:
                splits = [pre_tokenizers.Split(tokenizers.Regex(pattern)) for pattern in vocabulary.split_patterns]
                tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)
            return tokenizer.compile()
        except ValueError as error:
            raise UserError(f"the model's tokenizer is damaged ({error}); get a sound copy") from error
