"""A model's tokenizer as data, in a form that no library's release can change."""

from typing import Self

from pydantic import model_validator

from npu.spec import Frozen


class Vocabulary(Frozen):
    tokens: list[str]
    merges: list[str]  # "left right", best first
    byte_level: bool  # else characters, with "▁" for a space and <0xNN> for what is left
    split_patterns: tuple[str, ...] = ()
    whole_words: bool = False  # a word that is a token skips the merges
    space_prefix: bool = False
    control_ids: tuple[int, ...]  # markup, which users' text never yields
    literal_ids: tuple[int, ...] = ()  # cut out of any text before merging
    strip_after_ids: tuple[int, ...] = ()  # markup that swallows the white space after it
    bos_id: int | None
    eos_id: int | None
    add_bos: bool
    stop_ids: tuple[int, ...]
    suppressed_ids: tuple[int, ...] = ()

    def without_merges(self) -> Self:
        """They take tens of megabytes."""
        return self.model_copy(update={"merges": []})

    @model_validator(mode="after")
    def _ids_exist(self) -> Self:
        lists = self.control_ids + self.literal_ids + self.strip_after_ids + self.stop_ids + self.suppressed_ids
        for token in (self.bos_id, self.eos_id, *lists):
            if token is not None and not 0 <= token < len(self.tokens):
                raise ValueError(f"token id {token} is outside the vocabulary of {len(self.tokens)}")
        return self
