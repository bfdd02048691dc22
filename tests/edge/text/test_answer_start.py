"""An answer that continues the assistant's last message."""

import numpy as np
import pytest

from edge.text.grammar.healing import Healing
from tests.support.text import tokenizer_like


@pytest.mark.parametrize("name", ["qwen2", "llama-spm"])
def test_a_word_that_was_cut_can_become_one_token(name):
    tokenizer = tokenizer_like(name)
    (whole,) = tokenizer.encode_plain(" information", is_continuation=True)
    healing = Healing(tokenizer, "Here is the informat", max_tokens=99)
    pieces = {tokenizer.piece(token) for token in np.flatnonzero(healing.allowed())}
    assert b" information" in pieces and all(piece[:9] == b" informat"[: len(piece)] for piece in pieces)
    assert (healing.take(whole), healing.owed) == (b"ion", [])


def test_the_start_is_never_said_again():
    tokenizer = tokenizer_like("qwen2")
    healing = Healing(tokenizer, "It is Zxq", max_tokens=99)
    assert [healing.take(token) for token in list(healing.owed)] == [b""] * len(tokenizer.encode_plain(" Zxq"))
    assert not Healing(tokenizer, "It is Zxq", max_tokens=1).owed
